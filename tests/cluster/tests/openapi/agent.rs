//! The OpenAPI description of the agent's routes. Its schemas are generated from the types that the API uses.

use schemars::generate::SchemaSettings;
use serde_json::{Value, json};
use troika_api::{
    AdminCommand, AgentError, Appraisal, AppraisalRequest, Claim, Claimed, CommandResult, Evidence,
    NodeEvent, NodeInfo, SealedCommand, SealedResult, SignedCommand, routes,
};

use troika_agent::installer::Machine;

const COMMANDS: &str = "Every change, and every read that is reserved for administrators, goes through this route. \
A Command in JSON is signed, and the SignedCommand in JSON is encrypted for the node's exchange key. \
The answer decrypts to a CommandResult. If the command was refused, the HTTP status gives the kind of error. \
docs/operate/api.md gives the cryptography.";

const RELAY: &str = "Forwards a request to the agent at host:port. \
The route is node, machine, events, claim, commands, logs, backups/TICKET or updates/TICKET.";

pub fn openapi() -> Value {
    let settings = SchemaSettings::draft2020_12()
        .with(|one| one.definitions_path = "/components/schemas".into());
    let mut schemas = settings.into_generator();
    let body = |schema: schemars::Schema, description: &str| json!({ "description": description, "content": { "application/json": { "schema": schema } } });
    let (failure, sealed) =
        (schemas.subschema_for::<AgentError>(), schemas.subschema_for::<SealedResult>());
    let (failure, sealed) = (|why| body(failure.clone(), why), |why| body(sealed.clone(), why));
    let get = |id: &str, summary: &str, answer: Value| json!({ "get": { "operationId": id, "summary": summary, "responses": { "200": answer, "default": failure("The reason for the failure") } } });
    let other = |kind: &str, description: &str| json!({ "description": description, "content": { kind: {} } });

    let mut backup = get(
        "fetchBackup",
        "The backup that a `backup` command began",
        other("application/octet-stream", "The encrypted backup"),
    );
    let in_path = |name: &str| json!({ "name": name, "in": "path", "required": true, "schema": { "type": "string" } });
    backup["parameters"] = json!([in_path("ticket")]);
    let command = body(schemas.subschema_for::<SealedCommand>(), "A `status` command");
    let for_administrators = |id: &str, summary: &str, answer: Value| json!({ "post": { "operationId": id, "summary": summary, "requestBody": command, "responses": { "200": answer, "403": sealed("The key does not belong to an administrator"), "default": failure("The reason for the failure") } } });
    let relayed = |id: &str| json!({ "operationId": id, "security": [{ "ticket": [] }], "responses": { "502": failure("That node does not answer"), "default": { "description": "That node's answer" } } });
    let machine = body(schemas.subschema_for::<Machine>(), "The appliance");
    let update = |id: &str, summary: &str| json!({ "operationId": id, "summary": summary, "responses": { "200": machine, "422": failure("The appliance rejected the update"), "default": failure("The reason for the failure") } });
    let mut send_update = update(
        "sendUpdate",
        "Writes the update that an `update` command authorized to the spare partition",
    );
    send_update["requestBody"] = other("application/octet-stream", "The update's file");
    let paths = json!({
        routes::MACHINE: get("describeMachine", "The image that this node runs in", body(schemas.subschema_for::<Option<Machine>>(), "Null, unless it is an appliance")),
        format!("{}{{ticket}}", routes::UPDATES): {
            "parameters": [in_path("ticket")],
            "put": send_update,
            "post": update("tryUpdate", "Reboots into that update, and falls back unless the node starts voting"),
        },
        routes::NODE: get("describeNode", "Describes this node", body(schemas.subschema_for::<NodeInfo>(), "Its membership state and evidence")),
        routes::EVIDENCE: get("fetchEvidence", "This node's evidence alone", body(schemas.subschema_for::<Evidence>(), "The evidence")),
        routes::EVENTS: get("listEvents", "The last 1,000 events. No quorum is needed", body(schemas.subschema_for::<Vec<NodeEvent>>(), "The oldest first")),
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
                "default": failure("The reason for the failure"),
            },
        } },
        routes::LOGS: for_administrators("fetchLogs", "The last 1,000 lines of the node's log", sealed("The outcome `logs`")),
        routes::SESSIONS: for_administrators("openSession", "Issues a session ticket that is valid for ten minutes", sealed("The outcome `session`")),
        routes::APPRAISALS: { "post": {
            "operationId": "appraiseNode",
            "summary": "Checks a node's evidence against a policy",
            "security": [{ "ticket": [] }],
            "requestBody": body(schemas.subschema_for::<AppraisalRequest>(), "The node's description and the policy"),
            "responses": { "200": body(schemas.subschema_for::<Appraisal>(), "The verdict"), "default": failure("The reason for the failure") },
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
            "summary": "Executes an administrator's command",
            "description": COMMANDS,
            "requestBody": body(schemas.subschema_for::<SealedCommand>(), "The encrypted command"),
            "responses": {
                "200": sealed("Executed"),
                "403": sealed("Not signed, or the signer lacks the rights"),
                "409": sealed("Already executed, or superseded by a later command"),
                "410": failure("The node has restarted. Fetch its description, and encrypt the command again"),
                "422": sealed("Invalid"),
                "503": { "description": "There is no quorum, or the node is not running. It is safe to send the same command again" },
                "default": failure("The reason for the failure"),
            },
        } },
    });
    // These types appear only inside encrypted bodies.
    schemas.subschema_for::<(AdminCommand, SignedCommand, CommandResult)>();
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
