//! The API's description, with schemas drawn from the types that it is served with.

use schemars::generate::SchemaSettings;
use serde_json::{Value, json};
use troika_api::{
    AgentError, Appraisal, Candidate, Claim, Claimed, Command, CommandResult, Event, Evidence,
    NodeInfo, SealedCommand, SealedOutcome, SignedCommand, routes,
};

use crate::installer::Machine;

const COMMANDS: &str = "Every change, and all that only administrators may read, goes through this route. \
A Command in JSON is signed, and the SignedCommand in JSON is encrypted for the node's exchange key. \
The answer decrypts to an Outcome, and the status tells what kind of refusal that is. \
docs/api.md gives the cryptography.";

const RELAY: &str = "Passes a request on to the agent at host:port. \
The route is node, machine, events, claim, commands, logs, backups/TICKET or updates/TICKET.";

pub fn openapi() -> Value {
    let settings = SchemaSettings::draft2020_12()
        .with(|one| one.definitions_path = "/components/schemas".into());
    let mut schemas = settings.into_generator();
    let body = |schema: schemars::Schema, description: &str| json!({ "description": description, "content": { "application/json": { "schema": schema } } });
    let (failure, sealed) =
        (schemas.subschema_for::<AgentError>(), schemas.subschema_for::<SealedOutcome>());
    let (failure, sealed) = (|why| body(failure.clone(), why), |why| body(sealed.clone(), why));
    let get = |id: &str, summary: &str, answer: Value| json!({ "get": { "operationId": id, "summary": summary, "responses": { "200": answer, "default": failure("Why not") } } });
    let other = |kind: &str, description: &str| json!({ "description": description, "content": { kind: {} } });

    let mut backup = get(
        "fetchBackup",
        "The backup that a `backup` command began",
        other("application/octet-stream", "It is encrypted"),
    );
    let in_path = |name: &str| json!({ "name": name, "in": "path", "required": true, "schema": { "type": "string" } });
    backup["parameters"] = json!([in_path("ticket")]);
    let letter = body(schemas.subschema_for::<SealedCommand>(), "A `status` command");
    let for_administrators = |id: &str, summary: &str, answer: Value| json!({ "post": { "operationId": id, "summary": summary, "requestBody": letter, "responses": { "200": answer, "403": sealed("It is no administrator's"), "default": failure("Why not") } } });
    let relayed = |id: &str| json!({ "operationId": id, "security": [{ "ticket": [] }], "responses": { "502": failure("That node does not answer"), "default": { "description": "That node's answer" } } });
    let machine = body(schemas.subschema_for::<Machine>(), "The appliance");
    let update = |id: &str, summary: &str| json!({ "operationId": id, "summary": summary, "responses": { "200": machine, "422": failure("The appliance refuses"), "default": failure("Why not") } });
    let mut send_update = update(
        "sendUpdate",
        "Writes the update that an `update` command ordered to the spare partition",
    );
    send_update["requestBody"] = other("application/octet-stream", "The update's file");
    let paths = json!({
        routes::MACHINE: get("describeMachine", "The image that this node runs in", body(schemas.subschema_for::<Option<Machine>>(), "Null, unless it is an appliance")),
        format!("{}{{ticket}}", routes::UPDATES): {
            "parameters": [in_path("ticket")],
            "put": send_update,
            "post": update("tryUpdate", "Reboots into that update, and falls back unless the node comes to vote"),
        },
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
        routes::LOGS: for_administrators("fetchLogs", "The last 1,000 lines of the node's log", sealed("The outcome `logs`")),
        routes::SESSIONS: for_administrators("openSession", "A ticket, for ten minutes", sealed("The outcome `session`")),
        routes::APPRAISALS: { "post": {
            "operationId": "appraiseNode",
            "summary": "Holds a node's evidence against a policy",
            "security": [{ "ticket": [] }],
            "requestBody": body(schemas.subschema_for::<Candidate>(), "What the node says of itself"),
            "responses": { "200": body(schemas.subschema_for::<Appraisal>(), "The verdict"), "default": failure("Why not") },
        } },
        format!("{}{{console}}/api/{{route}}", routes::RELAY): {
            "description": RELAY,
            "parameters": [in_path("console"), in_path("route")],
            "get": relayed("relayGet"),
            "post": relayed("relayPost"),
            "put": relayed("relayPut"),
        },
        routes::COMMANDS: { "post": {
            "operationId": "sendCommand",
            "summary": "Carries out an administrator's command",
            "description": COMMANDS,
            "requestBody": body(schemas.subschema_for::<SealedCommand>(), "The encrypted command"),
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
    schemas.subschema_for::<(Command, SignedCommand, CommandResult)>();
    json!({
        "openapi": "3.1.0",
        "info": { "title": "Troika's agent", "version": env!("CARGO_PKG_VERSION") },
        "paths": paths,
        "components": {
            "schemas": schemas.take_definitions(true),
            "securitySchemes": { "ticket": { "type": "http", "scheme": "bearer" } },
        },
    })
}
