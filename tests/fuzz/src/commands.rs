//! Fuzzes sealed commands on a node that has not joined a cluster. The first byte selects what the
//! rest is: the sealed envelope, its plaintext, or the text that the administrator signs.

use std::cell::RefCell;
use std::sync::OnceLock;

use serde::Serialize;
use troika_admin::unsealing;
use troika_api::{
    AddressBook, AdminAction, AdminCommand, Blob, PublicKey, SealedCommand, SignedCommand,
};
use troika_attest::SharedKeystore;
use troika_control::messages::CompartmentReply;
use troika_control::sealed_command;
use troika_platform::sealing::Sealed;

use crate::keystores::{self, ADMINISTRATOR};

const LAYER_ENVELOPE: u8 = 0;
const LAYER_PLAINTEXT: u8 = 1;
const LAYER_SIGNED_TEXT: u8 = 2;

/// The first state that the node stores. It resets the node, with the same key, after a join.
static INITIAL_STATE: OnceLock<Sealed> = OnceLock::new();

thread_local! {
    static KEYSTORE: RefCell<SharedKeystore> = RefCell::new(blank_node());
}

fn blank_node() -> SharedKeystore {
    let shared_keystore = SharedKeystore::new(keystores::open(INITIAL_STATE.get()), |sealed| {
        _ = INITIAL_STATE.set(sealed)
    });
    shared_keystore.store_changes().expect("it seals");
    shared_keystore
}

pub fn run(bytes: &[u8]) -> bool {
    let Some((layer, rest)) = bytes.split_first() else { return false };
    KEYSTORE.with_borrow_mut(|shared_keystore| {
        let is_executed = deliver(shared_keystore, layer % 3, rest);
        if shared_keystore.lock().membership().is_some() {
            assert!(is_executed, "a refused command has changed the node");
            *shared_keystore = blank_node();
        }
        is_executed
    })
}

fn deliver(shared_keystore: &SharedKeystore, layer: u8, bytes: &[u8]) -> bool {
    let json = match layer {
        LAYER_ENVELOPE => {
            let Some((sender, sealed)) = bytes.split_first_chunk() else { return false };
            let sealed_request =
                SealedCommand { sender: PublicKey(*sender), sealed: Blob(sealed.into()) };
            assert!(
                unsealing::handle_non_member_command(shared_keystore, &sealed_request, None)
                    .is_err()
            );
            return false;
        }
        LAYER_PLAINTEXT => bytes.to_vec(),
        _ => to_json(&sign(bytes)),
    };
    let recipient = shared_keystore.lock().evidence().identity.exchange_key;
    let (sealed_request, key) = sealed_command::seal(&recipient, &json).expect("it is sealed");
    let Ok(CompartmentReply::SealedCommand(answer, refusal)) =
        unsealing::handle_non_member_command(shared_keystore, &sealed_request, None)
    else {
        panic!("a command that decrypts got no reply");
    };
    assert!(key.open_result(&answer).is_some());
    if refusal.is_none() {
        // Ed25519 signatures are deterministic, so a forged command would differ.
        let signed: SignedCommand =
            serde_json::from_slice(&json).expect("an executed command is valid JSON");
        assert_eq!(signed, sign(signed.text.as_bytes()));
    }
    refusal.is_none()
}

pub fn seeds() -> Vec<Vec<u8>> {
    let (cluster_spec, history) = KEYSTORE.with_borrow(|shared_keystore| {
        let (keystore, administrator) = (shared_keystore.lock(), ADMINISTRATOR.public());
        let cluster_spec = keystores::cluster_spec(&keystore);
        let history =
            keystore.bootstrap(cluster_spec.clone(), administrator.expect("it has a key"));
        (cluster_spec, Blob::encode(&history.expect("bootstrap succeeds")))
    });
    let actions = [
        AdminAction::Status { fresh: false },
        AdminAction::Bootstrap(Box::new(cluster_spec)),
        AdminAction::Join { history, addresses: AddressBook::new(), certificate_chain_pem: None },
    ];
    let texts = actions.map(|action| to_json(&AdminCommand { cluster: None, serial: 1, action }));
    let sealed = [vec![LAYER_PLAINTEXT], to_json(&sign(&texts[0]))].concat();
    texts.into_iter().map(|text| [vec![LAYER_SIGNED_TEXT], text].concat()).chain([sealed]).collect()
}

fn sign(text: &[u8]) -> SignedCommand {
    SignedCommand::new(&ADMINISTRATOR, String::from_utf8_lossy(text).into()).expect("it signs")
}

fn to_json(value: &impl Serialize) -> Vec<u8> {
    serde_json::to_vec(value).expect("it has a form in JSON")
}
