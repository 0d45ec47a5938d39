//! The `FILE` option: which files it matches, and what its `{column}`s stand for in each one's path.

use std::path::{Path, PathBuf};

use regex::Regex;

use crate::IngestError;

/// What uploads and editors add to the name of a file that is not ready. A wildcard does not match these.
const UNFINISHED_ENDINGS: [&str; 6] = [".part", ".partial", ".filepart", ".crdownload", ".tmp", "~"];
const LOCK_FILE_START: &str = "~$";

pub(crate) struct Pattern {
    pub folder: PathBuf,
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
        let pattern = Path::new(&glob::Pattern::escape(&self.folder.to_string_lossy())).join(&self.glob);
        let options = glob::MatchOptions { require_literal_leading_dot: true, ..glob::MatchOptions::new() };
        let paths = glob::glob_with(&pattern.to_string_lossy(), options).map_err(|error| invalid(error.msg))?;
        let mut names = Vec::new();
        for path in paths {
            let path = path
                .map_err(|error| IngestError::File { path: error.path().display().to_string(), cause: error.into() })?;
            let is_relative = Path::new(&self.written).is_relative();
            let name = path.strip_prefix(&self.folder).ok().filter(|_| is_relative).unwrap_or(&path).to_string_lossy();
            if !self.is_unfinished(&name) && self.columns.as_ref().is_none_or(|columns| columns.is_match(&name)) {
                names.push(name.into_owned());
            }
        }
        names.sort_unstable();
        Ok(names)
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
}
