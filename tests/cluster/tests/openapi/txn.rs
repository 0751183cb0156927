//! The OpenAPI description of the transaction routes, with schemas generated from their types.

use schemars::Schema;
use schemars::generate::SchemaSettings;
use serde_json::{Value as Json, json};
use troika_operations::txn::{TxnId, TxnListing};

use troika_api::txn::{
    Begin, Delete, Get, Put, ROUTE, Range, RangePage, StepsBody, TransactionStatus, TxnErrorBody,
    Value, Written,
};

const ABOUT: &str = "Strictly serializable transactions over the keys that etcd's API has. \
A request waits while an older transaction holds a conflicting lock.";
const UNKNOWN_OUTCOME: &str = "No quorum answered, and the request may yet take effect. \
Send it again with the same Idempotency-Key, to any node. A commit or an abort needs no key.";

pub fn openapi() -> Json {
    let settings = SchemaSettings::draft2020_12()
        .with(|one| one.definitions_path = "/components/schemas".into());
    let mut schemas = settings.into_generator();
    let (transaction, failure) =
        (schemas.subschema_for::<TransactionStatus>(), schemas.subschema_for::<TxnErrorBody>());
    let id = json!({ "name": "id", "in": "path", "required": true, "schema": schemas.subschema_for::<TxnId>() });
    let key = json!({ "name": "Idempotency-Key", "in": "header", "schema": { "type": "string", "minLength": 1, "maxLength": 255 } });
    let post = |name: &str,
                summary: &str,
                request: Option<(Schema, bool)>,
                (status, answer): (&str, &Schema)| {
        let mut operation = json!({
            "operationId": name,
            "summary": summary,
            "parameters": [key],
            "responses": {
                status: body(answer, "Done"),
                "404": body(&failure, "The transaction belongs to another token, or ended over an hour ago"),
                "409": body(&transaction, "The transaction's state does not allow this. `retry` says whether to begin it again"),
                "413": body(&failure, "Over a limit. The request had no effect"),
                "429": body(&failure, "A limit shared with other transactions is reached. The request had no effect"),
                "503": body(&failure, UNKNOWN_OUTCOME),
                "default": body(&failure, "An error"),
            },
        });
        if let Some((request, is_required)) = request {
            operation["requestBody"] =
                json!({ "required": is_required, "content": content(&request) });
        }
        operation
    };
    let get = |name: &str, summary: &str, answer: &Schema| json!({ "operationId": name, "summary": summary, "responses": { "200": body(answer, "The current state"), "default": body(&failure, "An error") } });

    let (steps, written) =
        (schemas.subschema_for::<StepsBody>(), schemas.subschema_for::<Written>());
    let mut paths = json!({
        ROUTE: {
            "post": post("begin", "Begins a transaction", Some((schemas.subschema_for::<Begin>(), false)), ("201", &transaction)),
            "get": get("list", "The open transactions, for the owner's token", &schemas.subschema_for::<TxnListing>()),
        },
        format!("{ROUTE}/{{id}}"): { "parameters": [id], "get": get("inspect", "The transaction's state, available for at least an hour after it ends", &transaction) },
    });
    for (name, summary, request, answer) in [
        (
            "get",
            "Reads a key",
            Some((schemas.subschema_for::<Get>(), true)),
            schemas.subschema_for::<Value>(),
        ),
        (
            "range",
            "Reads a page of a range",
            Some((schemas.subschema_for::<Range>(), false)),
            schemas.subschema_for::<RangePage>(),
        ),
        ("put", "Writes a key", Some((schemas.subschema_for::<Put>(), true)), written.clone()),
        (
            "delete",
            "Deletes a key, if it is there",
            Some((schemas.subschema_for::<Delete>(), true)),
            written,
        ),
        (
            "steps",
            "Runs several steps at once. With none, it only resets the idle timeout",
            Some((steps.clone(), false)),
            transaction.clone(),
        ),
        (
            "prepare",
            "Runs the final steps, and makes sure that no conflict can stop the commit",
            Some((steps.clone(), false)),
            transaction.clone(),
        ),
        (
            "commit",
            "Runs the final steps and commits. If already committed, it only reports that",
            Some((steps, false)),
            transaction.clone(),
        ),
        ("abort", "Aborts the transaction, unless it has committed", None, transaction.clone()),
    ] {
        paths[format!("{ROUTE}/{{id}}/{name}")] =
            json!({ "parameters": [id], "post": post(name, summary, request, ("200", &answer)) });
    }
    json!({
        "openapi": "3.1.0",
        "info": { "title": "Troika's transactions", "version": env!("CARGO_PKG_VERSION"), "description": ABOUT },
        "security": [{ "token": [] }],
        "paths": paths,
        "components": {
            "schemas": schemas.take_definitions(true),
            "securitySchemes": { "token": { "type": "http", "scheme": "bearer" } },
        },
    })
}

fn content(schema: &Schema) -> Json {
    json!({ "application/json": { "schema": schema } })
}

fn body(schema: &Schema, description: &str) -> Json {
    json!({ "description": description, "content": content(schema) })
}
