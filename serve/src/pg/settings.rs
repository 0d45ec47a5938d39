//! The settings that clients read and set. One that would change an answer keeps its value, and refuses another.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use super::wire::{PgError, Result};

pub const DATABASE: &str = "afterimage";
pub const SERVER_VERSION: &str = concat!("16.0 (afterimage ", env!("CARGO_PKG_VERSION"), ")");
pub const USER: &str = "session_authorization";
const TIMEOUT: &str = "statement_timeout";

/// The name, the value, and other spellings of it.
const FIXED: [(&str, &str, &[&str]); 18] = [
    ("server_version", SERVER_VERSION, &[]),
    ("server_version_num", "160000", &[]),
    ("server_encoding", "UTF8", &[]),
    ("client_encoding", "UTF8", &["utf-8", "unicode"]),
    ("DateStyle", "ISO, MDY", &["iso"]),
    ("IntervalStyle", "postgres", &[]),
    ("TimeZone", "UTC", &["etc/utc", "gmt", "+00:00", "0"]),
    ("integer_datetimes", "on", &[]),
    ("standard_conforming_strings", "on", &[]),
    ("bytea_output", "hex", &[]),
    ("search_path", "public", &["$user, public"]),
    ("max_identifier_length", "63", &[]),
    ("max_index_keys", "32", &[]),
    ("is_superuser", "off", &[]),
    ("default_transaction_read_only", "on", &["true"]),
    ("transaction_read_only", "on", &["true"]),
    ("default_transaction_isolation", "read committed", &[]),
    ("transaction_isolation", "read committed", &[]),
];

const FREE: [(&str, &str); 7] = [
    (USER, DATABASE),
    (TIMEOUT, "0"),
    ("application_name", ""),
    ("extra_float_digits", "1"),
    ("client_min_messages", "notice"),
    ("lock_timeout", "0"),
    ("idle_in_transaction_session_timeout", "0"),
];

type Values = BTreeMap<&'static str, String>;

#[derive(Clone, Debug, Default)]
pub struct Settings {
    at_login: Values,
    session: Values,
    /// Until the transaction ends.
    local: Values,
}

impl Settings {
    /// What cannot be had, such as the time zone that JDBC always sends, is passed over. The client is told the values.
    pub fn at_login(parameters: &HashMap<String, String>) -> Self {
        let mut settings = Self::default();
        let options = parameters.get("options").into_iter().flat_map(|options| options.split_whitespace());
        let options = options.filter_map(|option| option.trim_start_matches("-c").split_once('='));
        for (name, value) in parameters.iter().map(|(name, value)| (name.as_str(), value.as_str())).chain(options) {
            _ = settings.set(if name == "user" { USER } else { name }, Some(value), false);
        }
        Self { at_login: settings.session, ..Self::default() }
    }

    pub fn all(&self) -> impl Iterator<Item = (&'static str, &str)> {
        let free = FREE.iter().map(|&(name, usual)| {
            let set = [&self.local, &self.session, &self.at_login].into_iter().find_map(|values| values.get(name));
            (name, set.map_or(usual, String::as_str))
        });
        FIXED.iter().map(|&(name, value, _)| (name, value)).chain(free)
    }

    /// The setting's proper name, and its value.
    pub fn get(&self, name: &str) -> Option<(&'static str, &str)> {
        self.all().find(|(known, _)| known.eq_ignore_ascii_case(name))
    }

    /// With no value, it goes back to that of the login.
    pub fn set(&mut self, name: &str, value: Option<&str>, is_local: bool) -> Result<()> {
        let (name, _) = self.get(name).ok_or_else(|| PgError::new("42704", format!("there is no setting {name}")))?;
        if let Some((_, fixed, spellings)) = FIXED.iter().find(|(fixed, ..)| *fixed == name) {
            let is_same = |value: &str| spellings.iter().chain([fixed]).any(|same| same.eq_ignore_ascii_case(value));
            return if value.is_none_or(is_same) {
                Ok(())
            } else {
                Err(PgError::unsupported(format!("{name} is always {fixed}")))
            };
        }
        if name == TIMEOUT && value.is_some_and(|value| duration(value).is_none()) {
            return Err(PgError::new("22023", "write milliseconds, or a time such as '5s'"));
        }
        self.local.remove(name);
        let values = if is_local { &mut self.local } else { &mut self.session };
        match value {
            Some(value) => values.insert(name, value.to_owned()),
            None => values.remove(name),
        };
        Ok(())
    }

    pub fn reset(&mut self) {
        self.session.clear();
        self.end_transaction();
    }

    pub fn end_transaction(&mut self) {
        self.local.clear();
    }

    /// A client may only shorten the server's limit.
    pub fn timeout(&self, most: Duration) -> Duration {
        let asked = self.get(TIMEOUT).and_then(|(_, value)| duration(value));
        asked.filter(|asked| !asked.is_zero()).map_or(most, |asked| asked.min(most))
    }
}

fn duration(text: &str) -> Option<Duration> {
    text.parse().map(Duration::from_millis).or_else(|_| humantime::parse_duration(text)).ok()
}
