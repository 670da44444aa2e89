//! Cuts a statement into tokens, and walks over them.

use wakeline_actors::model::TableName;

/// Why a statement cannot be followed. It never quotes the statement, which may hold a secret.
pub type Unreadable = &'static str;

/// What the meaning of a statement depends on.
#[derive(Clone, Default)]
pub struct Dialect {
    pub is_mariadb: bool,
    pub sql_mode: u64,
    /// Of names that have none.
    pub database: String,
    /// `lower_case_table_names`
    pub folds_names: bool,
}

impl Dialect {
    pub const REAL_AS_FLOAT: u64 = 1;
    const ANSI_QUOTES: u64 = 1 << 2;
    /// MariaDB's ORACLE and MAXDB, in which type names mean other types.
    const FOREIGN_TYPES: u64 = 1 << 9 | 1 << 12;
    const NO_BACKSLASH_ESCAPES: u64 = 1 << 20;

    pub fn require_usual_types(&self) -> Result<(), Unreadable> {
        if self.is_mariadb && self.sql_mode & Self::FOREIGN_TYPES != 0 {
            return Err("its `sql_mode` gives types other meanings");
        }
        Ok(())
    }

    pub fn fold(&self, name: &str) -> String {
        if self.folds_names { name.to_lowercase() } else { name.to_owned() }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Token {
    /// A keyword, a bare name or an integer.
    Word(String),
    Name(String),
    Text(String),
    /// `x'00ff'` or `b'101'`: the letter, and the digits.
    Digits(char, String),
    Symbol(char),
}

impl Token {
    pub fn is(&self, keyword: &str) -> bool {
        match self {
            Self::Word(word) => word.eq_ignore_ascii_case(keyword),
            Self::Symbol(symbol) => keyword.chars().eq([*symbol]),
            _ => false,
        }
    }

    pub fn name(&self) -> Option<&str> {
        match self {
            Self::Word(name) | Self::Name(name) => Some(name),
            _ => None,
        }
    }
}

/// The text of a version comment counts: the server blanks the mark of each one that it did not run.
pub fn tokens<'a>(mut rest: &'a str, dialect: &Dialect) -> impl Iterator<Item = Token> + use<'a> {
    let (sql_mode, is_mariadb, mut in_version_comment) = (dialect.sql_mode, dialect.is_mariadb, false);
    std::iter::from_fn(move || {
        loop {
            rest = rest.trim_start_matches(|character: char| character.is_ascii_whitespace() || character == '\x0b');
            let after = |end: &str| rest[1..].split_once(end).map_or("", |(_, after)| after);
            let is_dashes = |after: &str| after.bytes().next().is_none_or(|byte| byte <= b' ');
            if let Some(code) = rest.strip_prefix("/*!").or(rest.strip_prefix("/*M!").filter(|_| is_mariadb)) {
                (rest, in_version_comment) = (code.trim_start_matches(|digit: char| digit.is_ascii_digit()), true);
            } else if let Some(comment) = rest.strip_prefix("/*") {
                rest = comment.split_once("*/").map_or("", |(_, after)| after);
            } else if in_version_comment && rest.starts_with("*/") {
                (rest, in_version_comment) = (&rest[2..], false);
            } else if rest.starts_with('#') || rest.strip_prefix("--").is_some_and(is_dashes) {
                rest = after("\n");
            } else {
                return next_token(&mut rest, sql_mode);
            }
        }
    })
}

fn next_token(rest: &mut &str, sql_mode: u64) -> Option<Token> {
    let is_word =
        |character: char| character.is_ascii_alphanumeric() || "_$".contains(character) || !character.is_ascii();
    let first = rest.chars().next()?;
    Some(match first {
        '`' => Token::Name(quoted(rest, false)),
        '"' if sql_mode & Dialect::ANSI_QUOTES != 0 => Token::Name(quoted(rest, false)),
        '"' | '\'' => Token::Text(quoted(rest, sql_mode & Dialect::NO_BACKSLASH_ESCAPES == 0)),
        'x' | 'X' | 'b' | 'B' if rest[1..].starts_with('\'') => {
            *rest = &rest[1..];
            Token::Digits(first.to_ascii_lowercase(), quoted(rest, false))
        }
        _ if is_word(first) => {
            let (word, after) = rest.split_at(rest.find(|character| !is_word(character)).unwrap_or(rest.len()));
            *rest = after;
            Token::Word(word.to_owned())
        }
        _ => {
            *rest = &rest[1..];
            Token::Symbol(first)
        }
    })
}

fn quoted(rest: &mut &str, has_escapes: bool) -> String {
    let (mut characters, mut text) = (rest.chars(), String::new());
    let quote = characters.next();
    while let Some(character) = characters.next() {
        match character {
            _ if Some(character) == quote && characters.clone().next() == quote => text.extend(characters.next()),
            _ if Some(character) == quote => break,
            '\\' if has_escapes => match characters.next() {
                Some(wildcard @ ('%' | '_')) => text.extend(['\\', wildcard]),
                Some(letter) => text.push("0bnrtZ".find(letter).map_or(letter, |at| b"\0\x08\n\r\t\x1a"[at].into())),
                None => {}
            },
            _ => text.push(character),
        }
    }
    *rest = characters.as_str();
    text
}

#[derive(Clone, Copy)]
pub struct Cursor<'a>(pub &'a [Token]);

impl<'a> Cursor<'a> {
    pub fn is_empty(self) -> bool {
        self.0.is_empty()
    }

    /// Whether these keywords or symbols, separated by spaces, come next.
    pub fn sees(mut self, phrase: &str) -> bool {
        self.accept(phrase)
    }

    pub fn accept(&mut self, phrase: &str) -> bool {
        let mut tokens = self.0.iter();
        let matches = phrase.split(' ').all(|keyword| tokens.next().is_some_and(|token| token.is(keyword)));
        if matches {
            self.0 = tokens.as_slice();
        }
        matches
    }

    /// Takes the first that comes next, of phrases separated by `|`.
    pub fn accept_any(&mut self, phrases: &str) -> bool {
        phrases.split('|').any(|phrase| self.accept(phrase))
    }

    pub fn sees_any(mut self, phrases: &str) -> bool {
        self.accept_any(phrases)
    }

    pub fn token(&mut self) -> Option<&'a Token> {
        self.0.split_off_first()
    }

    pub fn name(&mut self) -> Result<String, Unreadable> {
        self.token().and_then(Token::name).map(str::to_owned).ok_or("a name is missing")
    }

    /// Of a character set or a collation, which may be written as a string.
    pub fn setting(&mut self) -> Result<String, Unreadable> {
        self.accept("=");
        match self.token() {
            Some(Token::Word(text) | Token::Name(text) | Token::Text(text)) => Ok(text.to_lowercase()),
            _ => Err("a setting lacks its value"),
        }
    }

    pub fn table(&mut self, dialect: &Dialect) -> Result<TableName, Unreadable> {
        self.accept(".");
        let first = self.name()?;
        let (schema, name) = if self.accept(".") { (first, self.name()?) } else { (dialect.database.clone(), first) };
        Ok(TableName::new(dialect.fold(&schema), dialect.fold(&name)))
    }

    /// Passes one token, or all up to the bracket that closes it.
    pub fn skip(&mut self) {
        let mut depth = 0;
        while let Some(token) = self.token() {
            depth += i32::from(token.is("(")) - i32::from(token.is(")"));
            if depth <= 0 {
                return;
            }
        }
    }

    /// What the brackets that come next hold.
    pub fn bracketed(&mut self) -> Option<Self> {
        let whole = self.sees("(").then_some(self.0)?;
        self.skip();
        Some(Self(whole.get(1..whole.len() - self.0.len() - 1).unwrap_or_default()))
    }

    /// Takes all before the first of `phrases` that stands outside brackets.
    pub fn until(&mut self, phrases: &str) -> Self {
        let whole = self.0;
        while !self.is_empty() && !self.sees_any(phrases) {
            self.skip();
        }
        Self(&whole[..whole.len() - self.0.len()])
    }

    pub fn has(mut self, phrases: &str) -> bool {
        self.until(phrases);
        !self.is_empty()
    }

    /// The parts between commas that stand outside brackets.
    pub fn items(mut self) -> impl Iterator<Item = Self> {
        std::iter::from_fn(move || {
            let item = (!self.is_empty()).then(|| self.until(","));
            self.accept(",");
            item
        })
    }
}
