//! Strings, regular expressions and URLs.

use std::cell::RefCell;
use std::ops::Range;

use afterimage_model::{RowBuilder, Type};
use percent_encoding::percent_decode_str;
use regex::Regex;
use url::{Url, form_urlencoded};

use super::Takes::{Integer, Text};
use super::{
    Arguments, Definition, Outcome, Takes, cached, define, gives_int, gives_text, gives_texts, put_integer, put_text,
    put_texts,
};

const MASKS_A_PART: (&[Takes], usize) = (&[Text, Integer, Text, Text, Text, Text], 2);
pub(super) const A_REGEX: Takes = Takes::Checked(|pattern| with_regex(pattern, |_| Ok(())));
const ONE_TEXT: (&[Takes], usize) = (&[Text], 1);

pub(super) const ALL: &[Definition] = &[
    define("split", (&[Text, Text], 2), gives_texts, |call, out| match (call.text(0), call.text(1)) {
        (text, "") => put_texts(out, text.split_inclusive(|_| true)),
        (text, delimiter) => put_texts(out, text.split(delimiter)),
    }),
    define("split_to_map", (&[Text, Text, Text], 3), |_| Some(Type::Map(Box::new(Type::String))), split_to_map),
    define("substring_from", (&[Text, Integer, Integer], 2), gives_text, |call, out| {
        letters(call, out, call.integer(1))
    }),
    define("instr", (&[Text, Text, Integer, Integer], 0), gives_int, instr),
    Definition {
        is_variadic: true,
        ..define("elt", (&[Integer, Text], 1), gives_text, |call, out| {
            out.cell(usize::try_from(call.integer(0)).ok().filter(|&at| at > 0).and_then(|at| call.cell(at)));
            Ok(())
        })
    },
    Definition {
        is_variadic: true,
        ..define("field", (&[Text, Text], 0), gives_int, |call, out| {
            let found = (1..call.cells.len()).find(|&at| call.cell(0).is_some() && call.cell(at) == call.cell(0));
            put_integer(out, Some(found.unwrap_or(0) as u64))
        })
    },
    define("mask", (&[Text, Text, Text, Text, Text], 1), gives_text, |call, out| mask(call, out, 1, |all, _| 0..all)),
    define("mask_left", MASKS_A_PART, gives_text, |call, out| mask(call, out, 2, |_, count| 0..count)),
    define("mask_right", MASKS_A_PART, gives_text, |call, out| mask(call, out, 2, |all, count| all - count..all)),
    define("mask_keep_left", MASKS_A_PART, gives_text, |call, out| mask(call, out, 2, |all, count| count..all)),
    define("mask_keep_right", MASKS_A_PART, gives_text, |call, out| mask(call, out, 2, |all, count| 0..all - count)),
    define("regexp_extract", (&[A_REGEX, Text, Integer], 2), gives_text, |call, out| {
        with_regex(call.text(0), |regex| put_text(out, groups(regex, call).next().flatten()))
    }),
    define("regexp_extract_all", (&[A_REGEX, Text, Integer], 2), gives_texts, |call, out| {
        with_regex(call.text(0), |regex| put_texts(out, groups(regex, call).flatten()))
    }),
    define("regexp_split_to_array", (&[Text, A_REGEX], 2), gives_texts, |call, out| match call.text(1) {
        "" => put_texts(out, call.text(0).split_inclusive(|_| true)),
        pattern => with_regex(pattern, |regex| put_texts(out, regex.split(call.text(0)))),
    }),
    define("url_extract_protocol", ONE_TEXT, gives_text, |call, out| {
        put_text(out, url(call)?.1.then_some(url(call)?.0.scheme()))
    }),
    define("url_extract_host", ONE_TEXT, gives_text, |call, out| {
        put_text(out, url(call)?.0.host_str().filter(|_| url(call).is_ok_and(|url| url.1)))
    }),
    define("url_extract_port", ONE_TEXT, gives_int, |call, out| put_integer(out, port(call.text(0)))),
    define("url_extract_path", ONE_TEXT, gives_text, |call, out| put_text(out, Some(decoded(path(call.text(0)))))),
    define("url_extract_query", ONE_TEXT, gives_text, |call, out| put_text(out, url(call)?.0.query().map(decoded))),
    define("url_extract_fragment", ONE_TEXT, gives_text, |call, out| {
        put_text(out, url(call)?.0.fragment().map(decoded))
    }),
    define("url_extract_parameter", (&[Text, Text], 2), gives_text, |call, out| {
        let query = url(call)?.0.query().map(decoded).unwrap_or_default();
        let mut pairs = query.split('&').filter_map(|pair| pair.split_once('='));
        put_text(out, pairs.find(|(name, _)| *name == call.text(1)).map(|(_, value)| value))
    }),
    define("url_encode_param", ONE_TEXT, gives_text, |call, out| {
        put_text(out, Some(form_urlencoded::byte_serialize(call.bytes(0)).collect::<String>()))
    }),
    define("url_decode_param", ONE_TEXT, gives_text, |call, out| {
        put_text(out, Some(decoded(&call.text(0).replace('+', " "))))
    }),
];

thread_local!(static REGEX: RefCell<Option<(String, Regex)>> = const { RefCell::new(None) });

pub(super) fn with_regex(pattern: &str, with: impl FnOnce(&Regex) -> Outcome) -> Outcome {
    cached(&REGEX, (pattern, |pattern: &str| Regex::new(pattern).map_err(|error| error.to_string())), with)
}

/// The wanted group of each match.
fn groups<'a>(regex: &'a Regex, call: &'a Arguments<'_>) -> impl Iterator<Item = Option<&'a str>> {
    let group = usize::try_from(call.integer(2)).unwrap_or(usize::MAX).min(regex.captures_len());
    regex.captures_iter(call.text(1)).map(move |found| Some(found.get(group)?.as_str()))
}

fn split_to_map(call: &Arguments<'_>, out: &mut RowBuilder) -> Outcome {
    let (between, within) = (call.text(1), call.text(2));
    if !between.is_empty() && !within.is_empty() && between != within {
        let entries = call.text(0).split(between).filter(|entry| entry.contains(within));
        out.map(|out| {
            entries.flat_map(|entry| entry.split(within).take(2)).for_each(|part| out.bytes(part.as_bytes()))
        });
    }
    Ok(())
}

/// A negative start counts from the end.
pub(super) fn letters(call: &Arguments<'_>, out: &mut RowBuilder, start: i64) -> Outcome {
    let letters = call.text(0).chars();
    let first = if start < 0 { (letters.clone().count() as i64 + start).max(0) } else { start - 1 };
    let count = if call.cells.len() > 2 { call.cell(2).map(|_| call.integer(2)) } else { Some(i64::MAX) };
    let part = |count: i64| letters.take(first.saturating_add(count).max(0) as usize).skip(first.max(0) as usize);
    put_text(out, count.map(|count| part(count).collect::<String>()))
}

/// The place of a text's nth occurrence from a start, which counts and searches backwards if it is negative.
fn instr(call: &Arguments<'_>, out: &mut RowBuilder) -> Outcome {
    let or_one = |at| if call.cell(at).is_some() { call.integer(at) } else { 1 };
    let (text, wanted, start) = (call.text(0), call.text(1), or_one(2));
    let length = text.chars().count() as i64;
    let places = text.char_indices().zip(1..).filter(|((at, _), _)| text[*at..].starts_with(wanted));
    let mut places: Vec<i64> = places.map(|(_, place)| place).filter(|_| call.cell(1).is_some()).collect();
    if start < 0 {
        places.retain(|place| place + wanted.chars().count() as i64 <= length + start + 2);
        places.reverse();
    } else {
        places.retain(|&place| start > 0 && place >= start);
    }
    let found = usize::try_from(or_one(3).saturating_sub(1)).ok().and_then(|nth| places.get(nth).copied());
    put_integer(out, Some(found.unwrap_or(0)))
}

/// The masks for upper case, lower case, digits and the rest start at the argument `first`. `part` gives the places
/// to mask, from the number of letters and the call's count.
fn mask(call: &Arguments<'_>, out: &mut RowBuilder, first: usize, part: fn(usize, usize) -> Range<usize>) -> Outcome {
    let count = if first == 1 { Ok(0) } else { usize::try_from(call.integer(1)) };
    let length = call.text(0).chars().count();
    let part = part(length, count.map_err(|_| "the number of letters cannot be negative")?.min(length));
    let masked = call.text(0).chars().enumerate().map(|(at, letter)| {
        let kinds = [letter.is_uppercase(), letter.is_lowercase(), letter.is_ascii_digit(), true];
        let kind = kinds.iter().take_while(|is| !**is).count();
        let mask = if first + kind < call.cells.len() { call.text(first + kind) } else { ["X", "x", "n", "-"][kind] };
        mask.chars().next().filter(|_| part.contains(&at)).unwrap_or(letter)
    });
    put_text(out, Some(masked.collect::<String>()))
}

/// The URL, and whether it is absolute. A relative one is read against a stand-in.
fn url(call: &Arguments<'_>) -> Result<(Url, bool), String> {
    match Url::parse(call.text(0)) {
        Err(url::ParseError::RelativeUrlWithoutBase) => {
            Url::parse("none://none").and_then(|base| Ok((base.join(call.text(0))?, false)))
        }
        absolute => absolute.map(|url| (url, true)),
    }
    .map_err(|error| format!("it is not a URL: {error}"))
}

/// The authority and the path, as written: a parsed URL has lost a default port, and gained a slash.
fn written_parts(url: &str) -> (&str, &str) {
    let url = url.split(['?', '#']).next().unwrap_or_default();
    url.split_once("://").map_or(("", url), |(_, rest)| rest.split_at(rest.find('/').unwrap_or(rest.len())))
}

fn path(url: &str) -> &str {
    written_parts(url).1
}

fn port(url: &str) -> Option<u16> {
    written_parts(url).0.rsplit_once(':')?.1.parse().ok()
}

fn decoded(text: &str) -> String {
    percent_decode_str(text).decode_utf8_lossy().into_owned()
}
