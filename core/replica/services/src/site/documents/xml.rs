//! Parses a request's XML into a small tree, and serializes parts of it safely for a response.

use troika_operations::ServiceError;
use troika_operations::site::{Document, PropertyName};
use xml::name::OwnedName;
use xml::namespace::{NS_XML_URI, NS_XMLNS_URI};
use xml::reader::{ParserConfig, XmlEvent};

use crate::Result;

pub const DAV: &str = "DAV:";
const PROLOG: &str = "<?xml version=\"1.0\" encoding=\"utf-8\"?>\n";
const NESTING_MAX: usize = 32;
/// A long namespace appears once in a request, but is stored for each element that uses it.
const NAMES_BYTES_MAX: usize = 128 * 1024;
/// The parser copies all namespaces in scope for each element. One costs its length and 32 more.
const NAMESPACE_COST_MAX: usize = 4 * 1024 * 1024;

pub struct Element {
    pub name: PropertyName,
    attributes: Vec<(PropertyName, String)>,
    children: Vec<Node>,
}

enum Node {
    Element(Element),
    Text(String),
}

/// Returns `None` for an empty body.
pub fn read(body: &[u8], root: &str) -> Result<Option<Element>> {
    if body.trim_ascii().is_empty() {
        return Ok(None);
    }
    match parse(body) {
        Ok(element) if element.is(root) => Ok(Some(element)),
        Ok(_) => Err(ServiceError::Xml(400, format!("The XML must be a DAV:{root}."))),
        Err(why) => Err(ServiceError::Xml(400, format!("The XML is refused: {why}."))),
    }
}

pub fn document(status: u16, root: &str, inside: &str) -> Document {
    let head = format!("{PROLOG}<D:{root} xmlns:D=\"DAV:\">{inside}");
    Document { status, head, tail: format!("</D:{root}>\n"), ..Document::default() }
}

pub fn empty(name: &PropertyName) -> String {
    format!("<{} xmlns=\"{}\"/>", name.local, escape(&name.namespace))
}

/// The result is safe in the content and the double-quoted attributes of XML and HTML.
pub fn escape(text: &str) -> String {
    let mut escaped = String::with_capacity(text.len());
    for character in text.chars() {
        match character {
            '&' => escaped.push_str("&amp;"),
            '<' => escaped.push_str("&lt;"),
            '>' => escaped.push_str("&gt;"),
            '"' => escaped.push_str("&quot;"),
            '\t' | '\n' | '\r' => escaped.push_str(&format!("&#{};", u32::from(character))),
            // XML cannot represent these characters.
            '\0'..' ' | '\u{fffe}' | '\u{ffff}' => escaped.push(char::REPLACEMENT_CHARACTER),
            _ => escaped.push(character),
        }
    }
    escaped
}

fn parse(bytes: &[u8]) -> Result<Element, String> {
    // The parser expands a DTD's entities without bound before it reports the DOCTYPE. Without its
    // zero bytes, UTF-16 looks like ASCII.
    let ascii: Vec<u8> = bytes.iter().copied().filter(|byte| *byte != 0).collect();
    if ascii.windows(8).any(|text| text == b"<!ENTITY") {
        return Err("it has a DOCTYPE with entities".into());
    }
    let config = ParserConfig::new()
        .cdata_to_characters(true)
        .whitespace_to_characters(true)
        .allow_multiple_root_elements(false);
    let (mut open, mut root, mut names_bytes) = (Vec::<Element>::new(), None, 0);
    let mut qualified = |OwnedName { local_name: local, namespace, .. }| {
        let namespace = namespace.unwrap_or_default();
        names_bytes += namespace.len();
        (names_bytes <= NAMES_BYTES_MAX)
            .then_some(PropertyName { namespace, local })
            .ok_or("its names come to more than 128 KiB")
    };
    let mut namespace_cost = 0;
    for event in config.create_reader(bytes) {
        let child = match event.map_err(|error| error.to_string())? {
            XmlEvent::Doctype { .. } => return Err("it has a DOCTYPE".into()),
            XmlEvent::StartElement { .. } if open.len() == NESTING_MAX => {
                return Err("it is nested more than 32 deep".into());
            }
            XmlEvent::StartElement { name, .. }
                if matches!(name.namespace_ref(), Some(NS_XML_URI | NS_XMLNS_URI)) =>
            {
                return Err("an element is in a reserved namespace".into());
            }
            XmlEvent::StartElement { name, attributes, namespace } => {
                let costs = namespace.iter().map(|(prefix, uri)| 32 + prefix.len() + uri.len());
                namespace_cost += costs.sum::<usize>();
                if namespace_cost > NAMESPACE_COST_MAX {
                    return Err("it has too many namespaces for so many elements".into());
                }
                let attributes =
                    attributes.into_iter().map(|it| Ok((qualified(it.name)?, it.value)));
                let attributes = attributes.collect::<Result<_, &str>>()?;
                open.push(Element { name: qualified(name)?, attributes, children: Vec::new() });
                None
            }
            XmlEvent::EndElement { .. } => open.pop().map(Node::Element),
            XmlEvent::Characters(text) => Some(Node::Text(text)),
            _ => None,
        };
        match (open.last_mut(), child) {
            (Some(parent), child) => parent.children.extend(child),
            (None, Some(Node::Element(element))) => root = Some(element),
            (None, _) => {}
        }
    }
    root.ok_or("it has no element".into())
}

impl Element {
    /// Whether this is the element `local` of the `DAV:` namespace.
    pub fn is(&self, local: &str) -> bool {
        self.name.namespace == DAV && self.name.local == local
    }

    pub fn elements(&self) -> impl Iterator<Item = &Self> {
        self.children.iter().filter_map(|child| {
            if let Node::Element(element) = child { Some(element) } else { None }
        })
    }

    pub fn child(&self, local: &str) -> Option<&Self> {
        self.elements().find(|element| element.is(local))
    }

    /// The output declares every namespace that it uses, so it can be embedded anywhere.
    pub fn to_xml(&self) -> String {
        let PropertyName { namespace, local } = &self.name;
        let mut xml = format!("<{local} xmlns=\"{}\"", escape(namespace));
        for (number, (name, value)) in self.attributes.iter().enumerate() {
            let prefix = match name.namespace.as_str() {
                "" => String::new(),
                NS_XML_URI => "xml:".into(),
                other => format!("xmlns:a{number}=\"{}\" a{number}:", escape(other)),
            };
            xml += &format!(" {prefix}{}=\"{}\"", name.local, escape(value));
        }
        let inside = self.children.iter().map(|child| match child {
            Node::Element(element) => element.to_xml(),
            Node::Text(text) => escape(text),
        });
        format!("{xml}>{}</{local}>", inside.collect::<String>())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_property_keeps_its_namespaces_and_its_text_is_escaped() {
        let sent =
            r#"<p:a xmlns:p="urn:&quot;" xml:lang="de" p:x="1"><b><![CDATA[</b>&]]></b></p:a>"#;
        let stored = parse(sent.as_bytes()).unwrap().to_xml();
        let expected = r#"<a xmlns="urn:&quot;" xml:lang="de" xmlns:a1="urn:&quot;" a1:x="1"><b xmlns="">&lt;/b&gt;&amp;</b></a>"#;
        assert_eq!(
            (stored.as_str(), parse(stored.as_bytes()).unwrap().to_xml().as_str()),
            (expected, expected)
        );
    }

    #[test]
    fn xml_that_could_expand_without_bound_is_rejected() {
        let entities = r#"<!DOCTYPE a [<!ENTITY e "text">]><a>&e;</a>"#.to_owned();
        let names = format!("<a xmlns=\"{}\">{}</a>", "n".repeat(9000), "<b/>".repeat(99));
        let levels =
            (1..20).map(|n| format!("<!ENTITY % e{n} '{}'>", format!("%e{};", n - 1).repeat(10)));
        let nested = format!("<!DOCTYPE a [<!ENTITY % e0 'x'>{}]><a/>", String::from_iter(levels));
        let utf_16 =
            format!("\u{feff}{nested}").encode_utf16().flat_map(u16::to_le_bytes).collect();
        let prefixes: String = (0..2000).map(|number| format!(" xmlns:n{number}='u'")).collect();
        let scopes = format!("<a{prefixes}>{}</a>", "<b/>".repeat(8000));
        let cases: [(Vec<u8>, _); 7] = [
            (entities.into(), "entities"),
            (nested.into(), "entities"),
            (utf_16, "entities"),
            ("<!DOCTYPE a><a/>".into(), "DOCTYPE"),
            ("<a>".repeat(20_000).into(), "nested"),
            (names.into(), "its names"),
            (scopes.into(), "namespaces"),
        ];
        for (xml, why) in cases {
            assert!(parse(&xml).is_err_and(|error| error.contains(why)), "{why}");
        }
    }
}
