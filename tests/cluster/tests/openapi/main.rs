//! Generates the OpenAPI descriptions. The programs serve the generated files, so none of them
//! links the generator. `make openapi` writes the files, and otherwise this test compares them.

mod agent;
mod txn;

use std::path::Path;
use std::{env, fs};

#[test]
fn the_openapi_files_are_up_to_date() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..");
    let files = [
        ("console/openapi.json", agent::openapi()),
        ("core/shared/api/txn-openapi.json", txn::openapi()),
    ];
    for (name, description) in files {
        let text = format!("{description:#}\n");
        if env::var_os("TROIKA_WRITE_OPENAPI").is_some() {
            fs::write(root.join(name), &text).unwrap();
        }
        assert!(
            fs::read_to_string(root.join(name)).unwrap() == text,
            "{name} is outdated: run `make openapi`"
        );
    }
}
