//! The routes' description, with schemas drawn from the types that they are served with.

use schemars::Schema;
use schemars::generate::SchemaSettings;
use serde_json::{Value as Json, json};
use troika_operations::txn::{Id, Listing};

use super::{
    Begin, Delete, Failure, Get, Page, Put, ROUTE, Range, Steps, Transaction, Value, Written,
};

const ABOUT: &str = "Strictly serializable transactions over the keys that etcd's API has. \
A request waits while an older transaction has a lock in its way.";
const UNKNOWN_OUTCOME: &str = "No quorum answered, and the request may yet take effect. \
Send it again with the same Idempotency-Key, to any node. A commit or an abort needs no key.";

pub fn openapi() -> Json {
    let settings = SchemaSettings::draft2020_12()
        .with(|one| one.definitions_path = "/components/schemas".into());
    let mut schemas = settings.into_generator();
    let (transaction, failure) =
        (schemas.subschema_for::<Transaction>(), schemas.subschema_for::<Failure>());
    let id = json!({ "name": "id", "in": "path", "required": true, "schema": schemas.subschema_for::<Id>() });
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
                "404": body(&failure, "It is another token's, or ended over an hour ago"),
                "409": body(&transaction, "Its state does not allow that. `retry` says whether to begin it again"),
                "413": body(&failure, "Over a limit. The request had no effect"),
                "429": body(&failure, "Other transactions take all the room. The request had no effect"),
                "503": body(&failure, UNKNOWN_OUTCOME),
                "default": body(&failure, "Why not"),
            },
        });
        if let Some((request, is_required)) = request {
            operation["requestBody"] =
                json!({ "required": is_required, "content": content(&request) });
        }
        operation
    };
    let get = |name: &str, summary: &str, answer: &Schema| json!({ "operationId": name, "summary": summary, "responses": { "200": body(answer, "As it is now"), "default": body(&failure, "Why not") } });

    let (steps, written) = (schemas.subschema_for::<Steps>(), schemas.subschema_for::<Written>());
    let mut paths = json!({
        ROUTE: {
            "post": post("begin", "Begins a transaction", Some((schemas.subschema_for::<Begin>(), false)), ("201", &transaction)),
            "get": get("list", "The open transactions, for the owner's token", &schemas.subschema_for::<Listing>()),
        },
        format!("{ROUTE}/{{id}}"): { "parameters": [id], "get": get("inspect", "Its state, also for at least an hour after its end", &transaction) },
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
            schemas.subschema_for::<Page>(),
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
            "Takes several steps at once. With none, it only keeps the transaction from idling",
            Some((steps.clone(), false)),
            transaction.clone(),
        ),
        (
            "prepare",
            "Takes last steps, and makes sure that no conflict can stop the commit",
            Some((steps.clone(), false)),
            transaction.clone(),
        ),
        (
            "commit",
            "Takes last steps and commits. Once it has committed, this only says so",
            Some((steps, false)),
            transaction.clone(),
        ),
        ("abort", "Aborts it, unless it has committed", None, transaction.clone()),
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
