//! The two encodings of a form.

use std::convert::Infallible;

use bytes::Bytes;
use futures_util::{FutureExt, stream};
use multer::Multipart;
use troika_quickjs::{Steps, Value};

use super::Arguments;

const STEPS_PER_PAIR: usize = 100;
const STEPS_PER_PART: usize = 2000;

pub fn parse_query(arguments: &Arguments, steps: &mut Steps) -> Result<Value, String> {
    let (query, mut pairs) = (arguments.bytes(0)?, Vec::new());
    steps.spend(2 * query.len())?;
    for (name, value) in form_urlencoded::parse(&query) {
        steps.spend(STEPS_PER_PAIR)?;
        pairs.push(Value::list([name, value].map(Value::text)));
    }
    Ok(Value::List(pairs))
}

pub fn escape_for_query(arguments: &Arguments, steps: &mut Steps) -> Result<Value, String> {
    let text = arguments.bytes(0)?;
    steps.spend(4 * text.len())?;
    Ok(Value::Text(form_urlencoded::byte_serialize(&text).collect()))
}

/// Takes the content type and the body. Gives each part's name, bytes, file name and type.
pub fn parse_multipart(arguments: &Arguments, steps: &mut Steps) -> Result<Value, String> {
    let malformed = |error: multer::Error| format!("The form is malformed: {error}.");
    let (content_type, body) = (arguments.text(0)?, arguments.bytes(1)?);
    steps.spend(body.len() + 16 * content_type.len())?;
    let boundary = multer::parse_boundary(content_type).map_err(malformed)?;
    // RFC 2046's limit. Each part costs time for the boundary's length.
    if boundary.len() > 70 {
        return Err("The form is malformed: its boundary is too long.".into());
    }
    let body = stream::iter([Ok::<_, Infallible>(Bytes::from(body.into_owned()))]);
    let (mut form, mut parts) = (Multipart::new(body, boundary), Vec::new());
    let read = async {
        while let Some(field) = form.next_field().await.map_err(malformed)? {
            steps.spend(STEPS_PER_PART)?;
            let name = Value::text(field.name().unwrap_or_default());
            let file_name = field.file_name().map_or(Value::Null, Value::text);
            let kind = field.content_type().map_or(Value::Null, |kind| Value::text(kind.as_ref()));
            let bytes = Value::Bytes(field.bytes().await.map_err(malformed)?);
            parts.push(Value::list([name, bytes, file_name, kind]));
        }
        Ok(Value::List(parts))
    };
    read.now_or_never().unwrap_or_else(|| Err("The form is malformed: it is cut short.".into()))
}
