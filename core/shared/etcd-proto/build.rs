use prost::Message;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=etcd.proto");
    let descriptors = protox::compile(["etcd.proto"], ["."])?;
    pbjson_build::Builder::new()
        .register_descriptors(&descriptors.encode_to_vec())?
        .preserve_proto_field_names()
        .ignore_unknown_fields()
        .build(&[".etcd"])?;
    Ok(prost_build::Config::new()
        .bytes(["."])
        .boxed(".etcd.OpOutline.request_txn")
        .compile_fds(descriptors)?)
}
