//! The words of a statement in the log.

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(in crate::mysql) enum Token {
    /// A keyword, a bare name or a number.
    Word(String),
    /// A name or a text; its place tells which.
    Quoted(String),
    Symbol(char),
}

/// `escapes` says that a backslash in a text is one.
pub(in crate::mysql) fn tokenize(mut rest: &str, escapes: bool) -> Vec<Token> {
    let is_in_word = |letter: char| letter.is_ascii_alphanumeric() || matches!(letter, '_' | '$') || !letter.is_ascii();
    let mut tokens = Vec::new();
    while let Some(first) = rest.chars().next() {
        let after = |end: &str| rest.split_once(end).map_or("", |(_, after)| after);
        rest = if let Some(code) = rest.strip_prefix("/*!") {
            // The server has run what such a comment holds.
            code.trim_start_matches(|letter: char| letter.is_ascii_digit())
        } else if rest.starts_with("/*") || rest.starts_with("*/") {
            after("*/")
        } else if first == '#' || rest.strip_prefix("--").is_some_and(|next| next.starts_with(char::is_whitespace)) {
            after("\n")
        } else if matches!(first, '\'' | '"' | '`') {
            let (text, after) = quoted(&rest[1..], first, escapes && first != '`');
            tokens.push(Token::Quoted(text));
            after
        } else if is_in_word(first) {
            let (word, after) = rest.split_at(rest.find(|letter| !is_in_word(letter)).unwrap_or(rest.len()));
            tokens.push(Token::Word(word.to_owned()));
            after
        } else {
            tokens.extend((!first.is_whitespace() && first != ';').then_some(Token::Symbol(first)));
            &rest[1..]
        };
    }
    tokens
}

fn quoted(inside: &str, quote: char, escapes: bool) -> (String, &str) {
    let (mut text, mut letters) = (String::new(), inside.chars());
    while let Some(letter) = letters.next() {
        match letter {
            _ if letter == quote && !letters.as_str().starts_with(quote) => break,
            _ if letter == quote => text.extend(letters.next()),
            '\\' if escapes => match letters.next() {
                Some(wildcard @ ('%' | '_')) => text.extend(['\\', wildcard]),
                other => text.extend(other.map(|other| {
                    "0bnrtZ".find(other).map_or(other, |at| ['\0', '\x08', '\n', '\r', '\t', '\x1a'][at])
                })),
            },
            _ => text.push(letter),
        }
    }
    (text, letters.as_str())
}

/// The tokens that are left to read.
#[derive(Clone, Copy)]
pub(in crate::mysql) struct Tokens<'a>(pub &'a [Token]);

impl<'a> Tokens<'a> {
    /// Moves past these words, given with spaces between them, if they are next.
    pub fn take(&mut self, words: &str) -> bool {
        let mut rest = self.0;
        let are_next = words.split(' ').all(|word| match rest.split_off_first() {
            Some(Token::Word(next)) => next.eq_ignore_ascii_case(word),
            Some(Token::Symbol(next)) => word.chars().eq([*next]),
            _ => false,
        });
        if are_next {
            self.0 = rest;
        }
        are_next
    }

    pub fn take_any(&mut self, choices: &[&str]) -> bool {
        choices.iter().any(|words| self.take(words))
    }

    pub fn name(&mut self) -> Option<String> {
        match self.0.split_off_first()? {
            Token::Word(name) | Token::Quoted(name) => Some(name.clone()),
            Token::Symbol(_) => None,
        }
    }

    /// What follows these words, where they stand outside all brackets.
    pub fn after(self, words: &str) -> Option<Tokens<'a>> {
        self.outside_brackets().find_map(|at| {
            let mut rest = Tokens(&self.0[at..]);
            rest.take(words).then_some(rest)
        })
    }

    /// Moves past the brackets that are next, and gives what they hold.
    pub fn bracketed(&mut self) -> Option<Tokens<'a>> {
        self.0.first().filter(|first| **first == Token::Symbol('('))?;
        let end = self.outside_brackets().next()?;
        let inside = Tokens(&self.0[1..end]);
        self.0 = &self.0[end + 1..];
        Some(inside)
    }

    /// The parts between commas.
    pub fn list(self) -> impl Iterator<Item = Tokens<'a>> {
        let commas = self.outside_brackets().filter(move |&at| self.0[at] == Token::Symbol(','));
        let mut start = 0;
        commas.chain([self.0.len()]).map(move |end| Tokens(&self.0[std::mem::replace(&mut start, end + 1)..end]))
    }

    /// The indexes of the tokens after which no bracket is open.
    fn outside_brackets(self) -> impl Iterator<Item = usize> {
        let mut depth = 0;
        (0..self.0.len()).filter(move |&at| {
            depth += i32::from(self.0[at] == Token::Symbol('(')) - i32::from(self.0[at] == Token::Symbol(')'));
            depth == 0
        })
    }
}
