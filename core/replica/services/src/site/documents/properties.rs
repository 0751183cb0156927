//! PROPFIND and PROPPATCH.

use std::collections::BTreeSet;

use troika_operations::ServiceError;
use troika_operations::site::{
    Depth, Document, Lock, Property, PropertyName, Resource, ResourceChange, escape_path,
    system_time,
};

use super::xml::{self, DAV, Element, escape};
use super::{Part, Renderer, locks};
use crate::Result;
use crate::site::Scope;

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

/// Of one resource's properties, so that a reply has room for two.
const DESCRIPTION_BYTES_MAX: usize = 512 * 1024;
/// The reply to a PROPPATCH repeats its names, and is kept for a day if it has an idempotency key.
const SAVED_NAMES_BYTES_MAX: usize = 8 * 1024;

enum RequestedProperties {
    All,
    Names,
    These(Vec<PropertyName>),
}

impl Renderer<'_, '_, '_> {
    pub fn propfind(self, depth: Depth) -> Part {
        let scope = Scope::resolve(self.batch, self.caller, &self.request.target)?;
        let (resource, locks) = scope.describe(self.batch)?;
        let wanted = match xml::read(&self.request.body, "propfind")? {
            Some(asked) if asked.child("propname").is_some() => RequestedProperties::Names,
            Some(asked) => asked.child("prop").map_or(RequestedProperties::All, |names| {
                // A repeated name would multiply the reply's length.
                let mut seen = BTreeSet::new();
                let names = names.elements().map(|one| &one.name);
                let unique = names.filter(|name| seen.insert((&name.namespace, &name.local)));
                RequestedProperties::These(unique.cloned().collect())
            }),
            None => RequestedProperties::All,
        };
        let path = scope.path.trim_end_matches('/');
        let own = xml::document(207, "multistatus", &describe(path, &resource, &locks, &wanted)?);
        match (depth, resource.folder()) {
            (Depth::Zero, _) | (_, None) => Ok((own, None)),
            (Depth::Infinity, _) => {
                Ok((xml::document(403, "error", "<D:propfind-finite-depth/>"), None))
            }
            (Depth::One, _) => self.with_rows(own, |name, entry| {
                describe(&format!("{path}/{name}"), entry, &locks, &wanted)
            }),
        }
    }

    /// All of the changes are made, or none.
    pub fn proppatch(self) -> Result<Document> {
        let path = &self.request.target.path;
        let update = xml::read(&self.request.body, "propertyupdate")?;
        let instructions = update
            .iter()
            .flat_map(Element::elements)
            .filter(|one| one.is("set") || one.is("remove"));
        let mut changes = Vec::new();
        for instruction in instructions {
            let properties = instruction.child("prop").into_iter().flat_map(Element::elements);
            let is_set = instruction.is("set");
            changes.extend(properties.map(|one| (one.name.clone(), is_set.then(|| one.to_xml()))));
        }
        if changes.is_empty() {
            let why = "PROPPATCH needs a property to set or remove.";
            return Err(ServiceError::Xml(400, why.into()));
        }
        let is_protected =
            |name: &PropertyName| name.namespace == DAV && LIVE[1..].contains(&name.local.as_str());
        let names = |protected: bool| -> String {
            let names = changes.iter().map(|(name, _)| name);
            names.filter(|name| is_protected(name) == protected).map(xml::empty).collect()
        };
        let (protected, others) = (names(true), names(false));
        if self.caller.has_idempotency_key && others.len() > SAVED_NAMES_BYTES_MAX {
            let why = "With an Idempotency-Key, the properties' names can have 8 KiB together.";
            return Err(ServiceError::Xml(413, why.into()));
        }
        let outcome = if protected.is_empty() {
            self.write(ResourceChange::Patch(changes))?;
            with_status(&others, "200 OK")
        } else {
            with_status(&protected, "403 Forbidden")
                + &with_status(&others, "424 Failed Dependency")
        };
        Ok(xml::document(207, "multistatus", &response_element(path, &outcome)))
    }
}

fn describe(
    path: &str,
    resource: &Resource,
    locks: &[Lock],
    wanted: &RequestedProperties,
) -> Result<String> {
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
    let (mut found, mut missing) = (String::new(), String::new());
    match wanted {
        RequestedProperties::All => found.extend(every_name().filter_map(|name| value(&name))),
        RequestedProperties::Names => {
            found.extend(every_name().filter(|it| value(it).is_some()).map(|it| xml::empty(&it)))
        }
        RequestedProperties::These(names) => {
            for name in names {
                match value(name) {
                    Some(xml) => found += &xml,
                    None => missing += &xml::empty(name),
                }
            }
        }
    }
    if found.len() + missing.len() > DESCRIPTION_BYTES_MAX {
        let why = "The requested properties of one resource have over 512 KiB.";
        return Err(ServiceError::Xml(507, why.into()));
    }
    let slash = if resource.folder().is_some() { "/" } else { "" };
    let outcomes = with_status(&found, "200 OK") + &with_status(&missing, "404 Not Found");
    Ok(response_element(&format!("{path}{slash}"), &outcomes))
}

fn live(name: &str, path: &str, resource: &Resource, locks: &[Lock]) -> Option<String> {
    Some(match name {
        "displayname" => escape(path.rsplit('/').next()?),
        "resourcetype" => resource.folder().map_or("", |_| "<D:collection/>").into(),
        "creationdate" => {
            humantime::format_rfc3339_seconds(system_time(resource.created)).to_string()
        }
        "getlastmodified" => httpdate::fmt_http_date(system_time(resource.modified)),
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
    format!("<D:response><D:href>{}</D:href>{outcomes}</D:response>\n", escape_path(path))
}

fn with_status(properties: &str, status: &str) -> String {
    if properties.is_empty() {
        return String::new();
    }
    format!(
        "<D:propstat><D:prop>{properties}</D:prop><D:status>HTTP/1.1 {status}</D:status></D:propstat>"
    )
}
