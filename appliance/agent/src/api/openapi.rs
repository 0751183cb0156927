//! The API's description, with schemas drawn from the types that it is served with.

use schemars::generate::SchemaSettings;
use serde_json::{Value, json};
use troika_api::{
    Claim, Claimed, Command, Event, Evidence, Failure, Letter, NodeInfo, Outcome, SealedOutcome,
    SignedCommand, routes,
};

const COMMANDS: &str = "Every change, and all that only administrators may read, goes through this route. \
A Command in JSON is signed, and the SignedCommand in JSON is encrypted for the node's exchange key. \
The answer decrypts to an Outcome, and the status tells what kind of refusal that is. \
docs/api.md gives the cryptography.";

pub fn openapi() -> Value {
    let settings = SchemaSettings::draft2020_12()
        .with(|one| one.definitions_path = "/components/schemas".into());
    let mut schemas = settings.into_generator();
    let body = |schema: schemars::Schema, description: &str| json!({ "description": description, "content": { "application/json": { "schema": schema } } });
    let (failure, sealed) =
        (schemas.subschema_for::<Failure>(), schemas.subschema_for::<SealedOutcome>());
    let (failure, sealed) = (|why| body(failure.clone(), why), |why| body(sealed.clone(), why));
    let get = |id: &str, summary: &str, answer: Value| json!({ "get": { "operationId": id, "summary": summary, "responses": { "200": answer, "default": failure("Why not") } } });
    let other = |kind: &str, description: &str| json!({ "description": description, "content": { kind: {} } });

    let mut backup = get(
        "fetchBackup",
        "The backup that a `backup` command began",
        other("application/octet-stream", "It is encrypted"),
    );
    backup["parameters"] = json!([{ "name": "ticket", "in": "path", "required": true, "schema": { "type": "string" } }]);
    let paths = json!({
        routes::NODE: get("describeNode", "What this node is", body(schemas.subschema_for::<NodeInfo>(), "Its standing and evidence")),
        routes::EVIDENCE: get("fetchEvidence", "This node's evidence alone", body(schemas.subschema_for::<Evidence>(), "The evidence")),
        routes::EVENTS: get("listEvents", "The last 1,000 events, also without a quorum", body(schemas.subschema_for::<Vec<Event>>(), "The oldest first")),
        routes::METRICS: get("fetchMetrics", "For Prometheus", other("application/openmetrics-text", "The metrics")),
        routes::OPENAPI: get("describeApi", "This description", other("application/json", "OpenAPI 3.1")),
        format!("{}{{ticket}}", routes::BACKUPS): backup,
        routes::CLAIM: { "post": {
            "operationId": "claimNode",
            "summary": "Gives an unclaimed node its first administrator",
            "requestBody": body(schemas.subschema_for::<Claim>(), "With a proof of the claim code"),
            "responses": {
                "200": body(schemas.subschema_for::<Claimed>(), "With the node's proof"),
                "403": failure("The code is wrong"),
                "409": failure("It is claimed already"),
                "429": failure("Too many wrong codes"),
                "default": failure("Why not"),
            },
        } },
        routes::COMMANDS: { "post": {
            "operationId": "sendCommand",
            "summary": "Carries out an administrator's command",
            "description": COMMANDS,
            "requestBody": body(schemas.subschema_for::<Letter>(), "The encrypted command"),
            "responses": {
                "200": sealed("Carried out"),
                "403": sealed("Unsigned, or beyond its signer's rights"),
                "409": sealed("Carried out before, or outdated by a later command"),
                "410": failure("The node has started again; describe it, and encrypt the command anew"),
                "422": sealed("Invalid"),
                "503": { "description": "No quorum, or no node. It is safe to send the same command again" },
                "default": failure("Why not"),
            },
        } },
    });
    // No route has these in the clear.
    schemas.subschema_for::<(Command, SignedCommand, Outcome)>();
    json!({
        "openapi": "3.1.0",
        "info": { "title": "Troika's agent", "version": env!("CARGO_PKG_VERSION") },
        "paths": paths,
        "components": { "schemas": schemas.take_definitions(true) },
    })
}
