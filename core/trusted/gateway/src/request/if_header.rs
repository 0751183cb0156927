//! The `If` header (RFC 4918 section 10.4).

use troika_operations::site::{IfCondition, IfList};

use crate::http::{Problem, Result, path};
use crate::request::conditions;

/// Each list costs every replica a page lookup.
const LISTS_MAX: usize = 256;

pub fn parse(header: &str, request_path: &str) -> Result<Vec<IfList>> {
    let lists =
        parse_lists(header, request_path).filter(|lists| (1..=LISTS_MAX).contains(&lists.len()));
    lists.ok_or(Problem::bad_request("The If header is malformed, or has more than 256 lists."))
}

fn parse_lists(mut rest: &str, request_path: &str) -> Option<Vec<IfList>> {
    let (mut path, mut lists) = (request_path.to_owned(), Vec::new());
    while !rest.trim().is_empty() {
        if let Some(url) = take(&mut rest, '<', '>') {
            path = path::normalize(path::parse_url(url)?.path()).ok()?;
        }
        rest = rest.trim_start().strip_prefix('(')?;
        let mut conditions = vec![condition(&mut rest)?];
        while !rest.trim_start().starts_with(')') {
            conditions.push(condition(&mut rest)?);
        }
        rest = rest.trim_start().strip_prefix(')')?;
        lists.push(IfList { path: path.clone(), conditions });
    }
    Some(lists)
}

fn condition(rest: &mut &str) -> Option<(IfCondition, bool)> {
    let after_not =
        rest.trim_start().split_at_checked(3).filter(|(word, _)| word.eq_ignore_ascii_case("not"));
    *rest = after_not.map_or(*rest, |(_, after)| after);
    let condition = match take(rest, '<', '>') {
        Some(token) => IfCondition::LockedBy(token.to_owned()),
        None => IfCondition::Etag(conditions::opaque(take(rest, '[', ']')?).unwrap_or_default()),
    };
    Some((condition, after_not.is_none()))
}

fn take<'a>(rest: &mut &'a str, open: char, close: char) -> Option<&'a str> {
    let (inside, after) = rest.trim_start().strip_prefix(open)?.split_once(close)?;
    *rest = after;
    Some(inside)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tag_holds_for_the_lists_after_it() {
        let header = r#"(<urn:a> ["e-gzip"]) <https://h/x%20(1)> (Not <DAV:no-lock>)(["f"])"#;
        let claim = |path: &str, facts: &[(IfCondition, bool)]| IfList {
            path: path.into(),
            conditions: facts.into(),
        };
        let expected = [
            claim(
                "/own",
                &[
                    (IfCondition::LockedBy("urn:a".into()), true),
                    (IfCondition::Etag("e".into()), true),
                ],
            ),
            claim("/x (1)", &[(IfCondition::LockedBy("DAV:no-lock".into()), false)]),
            claim("/x (1)", &[(IfCondition::Etag("f".into()), true)]),
        ];
        assert_eq!(parse(header, "/own").unwrap(), expected);
        for malformed in ["", "()", "(<a>", "<https://h/>", "(Not)", "(é)", "(<a>) x"] {
            assert!(parse(malformed, "/").is_err(), "{malformed}");
        }
    }
}
