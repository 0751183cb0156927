//! Checks the files in tests/vectors, which the console's tests check too.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use troika_api::backup::{self, Frame};
use troika_api::{AdminCommand, Blob, PublicKey, RecoveryConfig, SealedCommand, claim_proof};
use troika_control::sealed_command;
use troika_platform::{ExchangeKey, SigningKey, cipher};
use troika_wire::Digest;

use crate::key_files::parse_signing_key;
use crate::{agent, backup_file, shares};

fn load(name: &str) -> Value {
    let path = format!("{}/../tests/vectors/{name}.json", env!("CARGO_MANIFEST_DIR"));
    serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap()
}

fn cases(list: &Value) -> &[Value] {
    list.as_array().filter(|cases| !cases.is_empty()).unwrap()
}

fn get<T: DeserializeOwned>(value: &Value) -> T {
    T::deserialize(value).unwrap()
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap()
}

fn bytes(value: &Value) -> [u8; 32] {
    get::<Digest>(value).0
}

#[test]
fn valid_key_files_give_their_key_and_invalid_ones_are_rejected() {
    let files = load("key-files");
    let parse = |file: &Value| parse_signing_key(text(&file["pem"]), file["passphrase"].as_str());
    for file in ["plain", "encrypted", "other_ciphers"].iter().flat_map(|it| cases(&files[it])) {
        assert_eq!(json!(parse(file).unwrap().public().unwrap()), files["public_key"], "{file}");
    }
    for file in cases(&files["invalid"]) {
        assert!(parse(file).is_err(), "{file}");
    }
    let written = SigningKey::from_seed(&bytes(&files["seed"])).unwrap().to_pem().unwrap();
    assert_eq!(written, text(&files["plain"][0]["pem"]).as_bytes());

    let by_console = text(&files["encrypted"][0]["pem"]);
    assert!(parse_signing_key(by_console, Some("correct horse ba\u{308}ttery")).is_ok());
    let error = parse_signing_key(by_console, None).err().unwrap();
    assert!(error.to_string().contains("--passphrase-file"));
}

#[test]
fn stored_shares_recover_their_keys_and_are_written_alike() {
    for case in cases(&load("recovery-shares")) {
        let (recovery, mut parsed) = (get::<RecoveryConfig>(&case["recovery"]), Vec::new());
        for share in cases(&case["shares"]) {
            let (label, point) = shares::parse(text(&share["text"])).unwrap();
            assert_eq!(point, [&[get(&share["x"])][..], &bytes(&share["y"])].concat());
            assert_eq!(shares::to_code(label, &point), text(&share["code"]));
            parsed.push((label, point));
        }
        for chosen in parsed.windows(recovery.threshold.into()) {
            let secret = shares::recover(chosen.to_vec()).unwrap();
            assert!(secret.is_for(get(&case["cluster"])));
            assert_eq!(secret.signing_key().unwrap().public().unwrap(), recovery.signing_key);
            assert_eq!(secret.backup_key().unwrap().public().unwrap(), recovery.backup_key);
        }
    }
}

#[test]
fn every_spelling_of_a_claim_code_gives_the_same_proofs() {
    for case in cases(&load("claim-codes")) {
        let (administrator, node) = (get(&case["administrator"]), get(&case["node"]));
        for code in cases(&case["codes"]).iter().map(text) {
            assert_eq!(json!(claim_proof(code, administrator, node)), case["administrator_proof"]);
            assert_eq!(json!(claim_proof(code, node, administrator)), case["node_proof"]);
        }
    }
}

#[test]
fn commands_are_signed_alike() {
    for case in cases(&load("signed-commands")) {
        let key = SigningKey::from_seed(&bytes(&case["seed"])).unwrap();
        let AdminCommand { cluster, serial, action } = get(&case["command"]);
        let signed = agent::sign(&key, cluster, serial, action).unwrap();
        assert_eq!(json!(signed), case["signed"]);
        assert_eq!(json!(signed.digest()), case["digest"]);
    }
}

#[test]
fn sealed_commands_and_their_results_open() {
    for case in cases(&load("sealed-commands")) {
        let (request, response): (SealedCommand, Blob) =
            (get(&case["request"]), get(&case["response"]["sealed"]));
        let [command, outcome] = ["command", "outcome"].map(|it| text(&case[it]).as_bytes());
        let sender = ExchangeKey::from_seed(&bytes(&case["sender_seed"])).unwrap();
        assert_eq!(sender.public().unwrap(), request.sender);
        let key = sender.agree(&get::<PublicKey>(&case["recipient"]), Digest(request.sender.0));
        let key = key.unwrap();
        assert_eq!(key, bytes(&case["session_key"]));
        assert_eq!(cipher::decrypt(&key, b"command", &request.sealed.0).unwrap(), command);
        assert_eq!(cipher::decrypt(&key, b"outcome", &response.0).unwrap(), outcome);

        let Some(Digest(seed)) = get(&case["recipient_seed"]) else { continue };
        let recipient = ExchangeKey::from_seed(&seed).unwrap();
        let (opened, session_key) = sealed_command::open(&recipient, &request).unwrap();
        assert_eq!(opened, command);
        assert_eq!(session_key.open_result(&response).unwrap(), outcome);
        // The client's own encryption is random, so it is checked by opening it.
        let (own, _) = sealed_command::seal(&get(&case["recipient"]), command).unwrap();
        assert_eq!(sealed_command::open(&recipient, &own).unwrap().0, command);
    }
}

#[test]
fn a_backup_is_identified_by_the_digest_of_its_header() {
    for case in cases(&load("backup-header")) {
        let file = BASE64_STANDARD.decode(text(&case["bytes"])).unwrap();
        let mut frames = &file.strip_prefix(backup::MAGIC).unwrap()[size_of_val(&backup::FORMAT)..];
        let (frame, _) = backup_file::read_frame(&mut frames).unwrap();
        assert!(matches!(frame, Frame::Header(it) if json!(it.digest()) == case["digest"]));
    }
}
