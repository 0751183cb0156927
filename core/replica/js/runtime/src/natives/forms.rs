//! Parses and encodes URL-encoded and multipart forms.

use std::convert::Infallible;

use bytes::Bytes;
use futures_util::{FutureExt, stream};
use multer::Multipart;
use troika_quickjs::{HostResult, HostValue, StepBudget};

use super::NativeArguments;

const STEPS_PER_PAIR: usize = 100;
const STEPS_PER_PART: usize = 2000;

pub fn parse_query(arguments: &NativeArguments, steps: &mut StepBudget) -> HostResult {
    let (query, mut pairs) = (arguments.bytes(0)?, Vec::new());
    steps.spend(2 * query.len())?;
    for (name, value) in form_urlencoded::parse(&query) {
        steps.spend(STEPS_PER_PAIR)?;
        pairs.push(HostValue::list([name, value].map(HostValue::text)));
    }
    Ok(HostValue::List(pairs))
}

pub fn escape_for_query(arguments: &NativeArguments, steps: &mut StepBudget) -> HostResult {
    let text = arguments.bytes(0)?;
    steps.spend(4 * text.len())?;
    Ok(HostValue::Text(form_urlencoded::byte_serialize(&text).collect()))
}

/// Takes the content type and the body. Gives each part's name, bytes, file name and type.
pub fn parse_multipart(arguments: &NativeArguments, steps: &mut StepBudget) -> HostResult {
    let malformed = |error: multer::Error| format!("The form is malformed: {error}.");
    let (content_type, body) = (arguments.text(0)?, arguments.bytes(1)?);
    steps.spend(body.len() + 16 * content_type.len())?;
    let boundary = multer::parse_boundary(content_type).map_err(malformed)?;
    // RFC 2046's limit. The time for each part grows with the boundary's length.
    if boundary.len() > 70 {
        return Err("The form is malformed: its boundary is too long.".into());
    }
    let body = stream::iter([Ok::<_, Infallible>(Bytes::from(body.into_owned()))]);
    let (mut form, mut parts) = (Multipart::new(body, boundary), Vec::new());
    let read = async {
        while let Some(field) = form.next_field().await.map_err(malformed)? {
            steps.spend(STEPS_PER_PART)?;
            let name = HostValue::text(field.name().unwrap_or_default());
            let file_name = field.file_name().map_or(HostValue::Null, HostValue::text);
            let kind =
                field.content_type().map_or(HostValue::Null, |kind| HostValue::text(kind.as_ref()));
            let bytes = HostValue::Bytes(field.bytes().await.map_err(malformed)?);
            parts.push(HostValue::list([name, bytes, file_name, kind]));
        }
        Ok(HostValue::List(parts))
    };
    read.now_or_never().unwrap_or_else(|| Err("The form is malformed: it is cut short.".into()))
}
