//! PROPFIND and PROPPATCH.

use futures_util::{StreamExt, TryStreamExt, stream};
use hyper::StatusCode;
use hyper::body::Incoming;
use troika_operations::Response;
use troika_operations::site::{
    Lock, Property, PropertyName, Resource, ResourceChange, SiteOperation,
};

use super::xml::{self, DAV, Element, PROLOG};
use super::{Depth, depth, locks};
use crate::http::markup::escape;
use crate::http::path;
use crate::http::problem::Problem;
use crate::http::response::{self, HttpResponse};
use crate::request::{RequestContext, conditions};
use crate::site::listing;

/// The server's own properties. A client may set only the first.
const LIVE: [&str; 9] = [
    "displayname",
    "resourcetype",
    "creationdate",
    "getlastmodified",
    "getcontentlength",
    "getcontenttype",
    "getetag",
    "supportedlock",
    "lockdiscovery",
];

enum RequestedProperties {
    All,
    Names,
    These(Vec<PropertyName>),
}

pub async fn find(
    context: &RequestContext<'_>,
    body: &mut Incoming,
) -> Result<HttpResponse, Problem> {
    context.require_token()?;
    let Response::Described(resource, locks) =
        context.read(SiteOperation::Describe(context.target.clone())).await?
    else {
        return Err(Problem::UNEXPECTED);
    };
    let wanted = match xml::read(context, body, "propfind").await? {
        Some(asked) if asked.child("propname").is_some() => RequestedProperties::Names,
        Some(asked) => asked.child("prop").map_or(RequestedProperties::All, |names| {
            RequestedProperties::These(names.elements().map(|one| one.name.clone()).collect())
        }),
        None => RequestedProperties::All,
    };
    let path = context.target.path.trim_end_matches('/').to_owned();
    let own = describe(&path, &resource, &locks, &wanted);
    match (depth(context)?, resource.folder()) {
        (Depth::Zero, _) | (_, None) => {
            Ok(xml::document(StatusCode::MULTI_STATUS, "multistatus", &own))
        }
        (Depth::Infinity, _) => {
            Ok(xml::document(StatusCode::FORBIDDEN, "error", "<D:propfind-finite-depth/>"))
        }
        (Depth::One, _) => {
            let start = format!("{PROLOG}<D:multistatus xmlns:D=\"DAV:\">{own}");
            let entries = listing::entries(context).map_ok(move |(name, entry)| {
                describe(&format!("{path}/{name}"), &entry, &locks, &wanted)
            });
            let all = stream::iter([Ok(start)])
                .chain(entries)
                .chain(stream::iter([Ok("</D:multistatus>\n".into())]));
            Ok(xml::typed(response::streamed(StatusCode::MULTI_STATUS, all.map_ok(Into::into))))
        }
    }
}

/// All of the changes are made, or none.
pub async fn patch(
    context: &RequestContext<'_>,
    body: &mut Incoming,
) -> Result<HttpResponse, Problem> {
    let update = xml::read(context, body, "propertyupdate").await?;
    let instructions =
        update.iter().flat_map(Element::elements).filter(|one| one.is("set") || one.is("remove"));
    let mut changes = Vec::new();
    for instruction in instructions {
        let properties = instruction.child("prop").into_iter().flat_map(Element::elements);
        changes.extend(
            properties.map(|one| (one.name.clone(), instruction.is("set").then(|| one.to_xml()))),
        );
    }
    if changes.is_empty() {
        return Err(Problem::bad_request("PROPPATCH needs a property to set or remove."));
    }
    let is_protected =
        |name: &PropertyName| name.namespace == DAV && LIVE[1..].contains(&name.local.as_str());
    let names = |protected: bool| -> String {
        changes
            .iter()
            .filter(|(name, _)| is_protected(name) == protected)
            .map(|(name, _)| xml::empty(name))
            .collect()
    };
    let (protected, others) = (names(true), names(false));
    let outcome = if protected.is_empty() {
        context.write(ResourceChange::Patch(changes)).await?;
        with_status(&others, StatusCode::OK)
    } else {
        with_status(&protected, StatusCode::FORBIDDEN)
            + &with_status(&others, StatusCode::FAILED_DEPENDENCY)
    };
    Ok(xml::document(
        StatusCode::MULTI_STATUS,
        "multistatus",
        &response_element(&context.target.path, &outcome),
    ))
}

fn describe(
    path: &str,
    resource: &Resource,
    locks: &[Lock],
    wanted: &RequestedProperties,
) -> String {
    let value = |name: &PropertyName| match resource.properties.iter().find(|one| one.name == *name)
    {
        Some(Property { xml, .. }) => Some(xml.clone()),
        None if name.namespace == DAV => live(&name.local, path, resource, locks)
            .map(|value| format!("<D:{0}>{value}</D:{0}>", name.local)),
        None => None,
    };
    let every_name = || {
        let live = LIVE.map(|local| PropertyName { namespace: DAV.into(), local: local.into() });
        let own = resource.properties.iter().map(|one| one.name.clone());
        let own: Vec<_> = own.filter(|name| !live.contains(name)).collect();
        live.into_iter().chain(own)
    };
    let (found, missing): (String, String) = match wanted {
        RequestedProperties::All => {
            (every_name().filter_map(|name| value(&name)).collect(), String::new())
        }
        RequestedProperties::Names => (
            every_name()
                .filter(|name| value(name).is_some())
                .map(|name| xml::empty(&name))
                .collect(),
            String::new(),
        ),
        RequestedProperties::These(names) => names
            .iter()
            .map(|name| {
                value(name)
                    .map_or_else(|| (String::new(), xml::empty(name)), |xml| (xml, String::new()))
            })
            .collect(),
    };
    let slash = if resource.folder().is_some() { "/" } else { "" };
    response_element(
        &format!("{path}{slash}"),
        &(with_status(&found, StatusCode::OK) + &with_status(&missing, StatusCode::NOT_FOUND)),
    )
}

fn live(name: &str, path: &str, resource: &Resource, locks: &[Lock]) -> Option<String> {
    Some(match name {
        "displayname" => escape(path.rsplit('/').next()?),
        "resourcetype" => resource.folder().map_or("", |_| "<D:collection/>").into(),
        "creationdate" => {
            humantime::format_rfc3339_seconds(conditions::time(resource.created)).to_string()
        }
        "getlastmodified" => httpdate::fmt_http_date(conditions::time(resource.modified)),
        "getcontentlength" => resource.page()?.length.to_string(),
        "getcontenttype" => escape(&resource.page()?.content_type),
        "getetag" => format!("\"{}\"", resource.page()?.etag()),
        "supportedlock" => locks::SUPPORTED.into(),
        "lockdiscovery" => {
            locks.iter().filter(|lock| lock.covers(path)).map(locks::describe).collect()
        }
        _ => return None,
    })
}

fn response_element(path: &str, outcomes: &str) -> String {
    format!("<D:response><D:href>{}</D:href>{outcomes}</D:response>\n", path::escape(path))
}

fn with_status(properties: &str, status: StatusCode) -> String {
    if properties.is_empty() {
        return String::new();
    }
    format!(
        "<D:propstat><D:prop>{properties}</D:prop><D:status>HTTP/1.1 {status}</D:status></D:propstat>"
    )
}
