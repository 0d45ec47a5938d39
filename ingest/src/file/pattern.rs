//! The `FILE` option: which files it matches, and what its `{column}`s stand for in each one's path.

use std::ffi::{OsStr, OsString};
use std::io::ErrorKind;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use itertools::Itertools;
use regex::Regex;

use crate::IngestError;

/// What uploads and editors add to the name of a file that is not ready. A wildcard does not match these.
const UNFINISHED_ENDINGS: [&str; 6] = [".part", ".partial", ".filepart", ".crdownload", ".tmp", "~"];
const LOCK_FILE_START: &str = "~$";
/// In a name, it stands before the two hex digits of a byte that is not UTF-8.
const ESCAPE: char = char::REPLACEMENT_CHARACTER;
const ESCAPE_ITSELF: &str = "\u{fffd}ef\u{fffd}bf\u{fffd}bd";

pub(crate) struct Pattern {
    folder: PathBuf,
    written: String,
    glob: String,
    /// Captures each `{column}`, if there are any.
    columns: Option<Regex>,
}

impl Pattern {
    pub fn new(folder: &Path, written: &str) -> Result<Self, IngestError> {
        let written = written.trim_start_matches("./");
        let (mut glob, mut regex, mut rest) = (String::new(), String::from("(?s)^"), written);
        while let Some(first) = rest.chars().next() {
            let through = |end: char, from: usize| rest.get(from..)?.find(end).map(|at| from + at + 1);
            let (length, wildcard, expression) = match (first, through('}', 1), through(']', 2)) {
                ('{', Some(length), _) => (length, true, "([^/]+?)".to_owned()),
                ('*', ..) if rest.starts_with("**/") => (3, false, "(?:.*/)?".to_owned()),
                ('*', ..) => (1, true, "[^/]*".to_owned()),
                ('?', ..) => (1, false, "[^/]".to_owned()),
                ('[', _, Some(length)) => (length, false, class(&rest[1..length - 1])),
                _ => (first.len_utf8(), false, regex::escape(&first.to_string())),
            };
            glob += if !wildcard {
                &rest[..length]
            } else if glob.ends_with('*') {
                ""
            } else {
                "*"
            };
            regex += &expression;
            rest = &rest[length..];
        }
        let columns = written.contains('{').then(|| Regex::new(&(regex + "$"))).transpose().map_err(invalid)?;
        Ok(Self { folder: folder.to_owned(), written: written.to_owned(), glob, columns })
    }

    /// In name order; relative to the folder, unless the pattern is absolute.
    pub fn names(&self) -> Result<Vec<String>, IngestError> {
        if self.columns.is_none() && self.folder.join(&self.written).is_file() {
            return Ok(vec![self.written.clone()]);
        }
        let (start, glob) = self.glob.strip_prefix('/').map_or(("", &*self.glob), |glob| ("/", glob));
        let parts = glob.split('/').filter(|part| !matches!(*part, "" | ".")).map(glob::Pattern::new);
        let mut names = Vec::new();
        self.walk(
            start.to_owned(),
            &parts.collect::<Result<Vec<_>, _>>().map_err(|error| invalid(error.msg))?,
            &mut names,
        )?;
        names.retain(|name| !self.is_unfinished(name) && self.columns.as_ref().is_none_or(|it| it.is_match(name)));
        names.sort_unstable();
        names.dedup();
        Ok(names)
    }

    /// Where the file is that [`Pattern::names`] has named so.
    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.join(unescaped(name))
    }

    /// Adds what matches `parts` below `name`. The `glob` crate's own walk panics at a name that is not UTF-8.
    fn walk(&self, name: String, parts: &[glob::Pattern], names: &mut Vec<String>) -> Result<(), IngestError> {
        let Some((part, below)) = parts.split_first() else {
            names.push(name);
            return Ok(());
        };
        let (folder, child) = (self.path(&name), |child: &str| Path::new(&name).join(child).display().to_string());
        if !part.as_str().contains(['*', '?', '[']) {
            let is_there = folder.join(part.as_str()).exists();
            return if is_there { self.walk(child(part.as_str()), below, names) } else { Ok(()) };
        }
        let failed = |cause| IngestError::File { path: folder.display().to_string(), cause };
        let entries = match Path::new(".").join(&folder).read_dir() {
            Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => return Ok(()),
            entries => entries.and_then(|entries| entries.map_ok(|entry| escaped(&entry.file_name())).collect()),
        };
        let entries: Vec<_> = entries.map_err(failed)?;
        let is_recursive = part.as_str() == "**";
        let options = glob::MatchOptions { require_literal_leading_dot: true, ..glob::MatchOptions::new() };
        for found in entries.iter().filter(|found| part.matches_with(found, options)) {
            self.walk(child(found), if is_recursive { parts } else { below }, names)?;
        }
        if is_recursive { self.walk(name, below, names) } else { Ok(()) }
    }

    /// The value of each `{column}`: the shortest text that lets the rest match.
    pub fn values<'a>(&self, name: &'a str) -> Vec<&'a str> {
        let found = self.columns.as_ref().and_then(|columns| columns.captures(name));
        found.iter().flat_map(|found| found.iter().skip(1).flatten()).map(|value| value.as_str()).collect()
    }

    fn is_unfinished(&self, name: &str) -> bool {
        UNFINISHED_ENDINGS.iter().any(|ending| name.ends_with(ending) && !self.written.ends_with(ending))
            || name.rsplit('/').next().is_some_and(|file| file.starts_with(LOCK_FILE_START))
    }
}

impl std::fmt::Display for Pattern {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.folder.join(&self.written).display().fmt(f)
    }
}

fn escaped(name: &OsStr) -> String {
    let in_hex = |bytes: &[u8]| bytes.iter().map(|byte| format!("{ESCAPE}{byte:02x}")).collect::<String>();
    let chunks = name.as_bytes().utf8_chunks();
    chunks.map(|chunk| chunk.valid().replace(ESCAPE, ESCAPE_ITSELF) + &in_hex(chunk.invalid())).collect()
}

fn unescaped(name: &str) -> OsString {
    let mut parts = name.split(ESCAPE).map(str::as_bytes);
    let mut bytes = parts.next().unwrap_or_default().to_vec();
    for (digits, rest) in parts.filter_map(|part| part.split_at_checked(2)) {
        bytes.extend(hex::decode(digits).unwrap_or_default().iter().chain(rest));
    }
    OsString::from_vec(bytes)
}

fn class(members: &str) -> String {
    let (negation, members) = members.strip_prefix('!').map_or(("", members), |members| ("^", members));
    format!("[{negation}{}]", regex::escape(members).replace("\\-", "-"))
}

fn invalid(reason: impl std::fmt::Display) -> IngestError {
    IngestError::Setup(format!("FILE is no valid pattern: {reason}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_column_takes_the_shortest_text_that_fits() {
        let cases = [
            ("{seller}-*.csv", "acme-2026-03-01.csv", "*-*.csv", vec!["acme"]),
            ("{seller}-[0-9].csv*", "big-shop-1.csv.gz", "*-[0-9].csv*", vec!["big-shop"]),
            ("./in/**/{seller}/{day}.c?v", "in/a/b/달(주)/7.csv", "in/**/*/*.c?v", vec!["달(주)", "7"]),
        ];
        for (written, name, glob, values) in cases {
            let pattern = Pattern::new(Path::new("/"), written).unwrap();
            assert_eq!((pattern.glob.as_str(), pattern.values(name)), (glob, values));
        }
    }

    #[test]
    fn wildcards_find_what_a_shell_would() {
        let folder = tempfile::tempdir().unwrap();
        for name in ["a.csv", ".b.csv", "c.csv.part", "in/d.csv", "in/x/e.csv", "in/.y/f.csv"] {
            std::fs::create_dir_all(folder.path().join(name).parent().unwrap()).unwrap();
            std::fs::write(folder.path().join(name), "").unwrap();
        }
        let names = |written: &str| Pattern::new(folder.path(), written).unwrap().names().unwrap();
        assert_eq!(names("*.csv*"), ["a.csv"]);
        assert_eq!(names(".*.csv"), [".b.csv"]);
        assert_eq!(names("**/*.csv"), ["a.csv", "in/d.csv", "in/x/e.csv"]);
        assert_eq!(names("*/{seller}/e.csv"), ["in/x/e.csv"]);
        assert_eq!(names("in/../[a-c].csv"), ["in/../a.csv"]);
        assert!(names("none/*").is_empty());
        let root = folder.path().display();
        assert_eq!(names(&format!("{root}/in/?.csv")), [format!("{root}/in/d.csv")]);
    }
}
