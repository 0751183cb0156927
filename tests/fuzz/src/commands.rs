//! Sealed commands, at a node that is in no cluster yet. The first byte picks the layer that the
//! rest is: the letter, what is sealed in it, or the text that the administrator has signed.

use std::cell::RefCell;
use std::sync::OnceLock;

use serde::Serialize;
use troika_admin::unsealing;
use troika_api::{Action, Blob, Command, Directory, PublicKey, SealedCommand, SignedCommand};
use troika_attest::SharedKeystore;
use troika_control::messages::Reply;
use troika_control::sealed_command;
use troika_platform::sealing::Sealed;

use crate::vaults::{self, ADMINISTRATOR};

const LETTER: u8 = 0;
const SEALED: u8 = 1;
const SIGNED: u8 = 2;

/// The first state that the node stores, which gives it back its key after it has joined.
static BLANK: OnceLock<Sealed> = OnceLock::new();

thread_local! {
    static KEEPER: RefCell<SharedKeystore> = RefCell::new(blank_node());
}

fn blank_node() -> SharedKeystore {
    let keeper = SharedKeystore::new(vaults::open(BLANK.get()), |sealed| _ = BLANK.set(sealed));
    keeper.store_changes().expect("it seals");
    keeper
}

pub fn run(bytes: &[u8]) -> bool {
    let Some((layer, rest)) = bytes.split_first() else { return false };
    KEEPER.with_borrow_mut(|keeper| {
        let is_obeyed = deliver(keeper, layer % 3, rest);
        if keeper.vault().enrolment().is_some() {
            assert!(is_obeyed, "a refused command has changed the node");
            *keeper = blank_node();
        }
        is_obeyed
    })
}

fn deliver(keeper: &SharedKeystore, layer: u8, bytes: &[u8]) -> bool {
    let json = match layer {
        LETTER => {
            let Some((sender, sealed)) = bytes.split_first_chunk() else { return false };
            let letter = SealedCommand { sender: PublicKey(*sender), sealed: Blob(sealed.into()) };
            assert!(unsealing::answer(keeper, &letter, None).is_err());
            return false;
        }
        SEALED => bytes.to_vec(),
        _ => to_json(&sign(bytes)),
    };
    let recipient = keeper.vault().evidence().identity.exchange_key;
    let (letter, key) = sealed_command::write(&recipient, &json).expect("it is sealed");
    let Ok(Reply::SealedCommand(answer, refusal)) = unsealing::answer(keeper, &letter, None) else {
        panic!("a letter that opens has no answer");
    };
    assert!(key.read_answer(&answer).is_some());
    if refusal.is_none() {
        // Ed25519 gives one signature for a key and a text.
        let signed: SignedCommand = serde_json::from_slice(&json).expect("it was obeyed");
        assert_eq!(signed, sign(signed.text.as_bytes()));
    }
    refusal.is_none()
}

pub fn seeds() -> Vec<Vec<u8>> {
    let (draft, lineage) = KEEPER.with_borrow(|keeper| {
        let (vault, administrator) = (keeper.vault(), ADMINISTRATOR.public());
        let draft = vaults::draft(&vault);
        let lineage = vault.found(draft.clone(), administrator.expect("it has a key"));
        (draft, Blob::of(&lineage.expect("the cluster is founded")))
    });
    let actions = [
        Action::Status { fresh: false },
        Action::Found(Box::new(draft)),
        Action::Join { lineage, addresses: Directory::new(), certificate_chain_pem: None },
    ];
    let texts = actions.map(|action| to_json(&Command { cluster: None, serial: 1, action }));
    let sealed = [vec![SEALED], to_json(&sign(&texts[0]))].concat();
    texts.into_iter().map(|text| [vec![SIGNED], text].concat()).chain([sealed]).collect()
}

fn sign(text: &[u8]) -> SignedCommand {
    SignedCommand::new(&ADMINISTRATOR, String::from_utf8_lossy(text).into()).expect("it signs")
}

fn to_json(value: &impl Serialize) -> Vec<u8> {
    serde_json::to_vec(value).expect("it has a form in JSON")
}
