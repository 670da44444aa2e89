//! Reads just enough of a migration to try its ALTER TABLE actions on a copy of the table.

use wakeline_actors::model::TableName;

/// The actions that can change `table`'s columns or key, each as it would follow `ALTER TABLE name`.
/// Foreign keys are left out: a temporary copy cannot have them, and trying would lock the table that they refer to.
pub fn actions(statements: &str, table: &TableName) -> Result<Vec<String>, String> {
    let (tokens, mut actions, mut concerned) = (tokens(statements)?, Vec::new(), false);
    for statement in tokens.split(|token| *token == ";") {
        let Some(rest) = after(statement, &["alter", "table"]) else { continue };
        let rest = after(rest, &["if", "exists"]).unwrap_or(rest);
        let (schema, name, rest) = match after(rest, &["only"]).unwrap_or(rest) {
            [schema, ".", name, rest @ ..] => (Some(identifier(schema)), name, rest),
            [name, rest @ ..] => (None, name, rest),
            [] => continue,
        };
        if identifier(name) != table.name || schema.is_some_and(|schema| schema != table.schema) {
            continue;
        }
        concerned = true;
        let mut depth = 0;
        let between_actions = |token: &&str| {
            depth += i32::from(matches!(*token, "(" | "[")) - i32::from(matches!(*token, ")" | "]"));
            depth == 0 && *token == ","
        };
        for action in rest.split(between_actions) {
            let is_any = |words: &[&str]| {
                action.first().is_some_and(|first| words.iter().any(|word| first.eq_ignore_ascii_case(word)))
            };
            let find = |word: &str| action.iter().position(|token| token.eq_ignore_ascii_case(word));
            if [["rename", "to"], ["set", "schema"]].iter().any(|words| after(action, words).is_some()) {
                return Err(format!(
                    "this would give {table} another name. Its changes would go to another topic, or not be captured"
                ));
            } else if after(action, &["set", "unlogged"]).is_some() {
                return Err(format!("this would make {table} unlogged, and its changes could no longer be captured"));
            }
            if !is_any(&["add", "drop", "alter", "rename", "replica"]) || find("foreign").is_some() {
                continue;
            }
            if let Some(at) = find("references") {
                actions.push(format!(
                    "{} {}",
                    text(statements, &action[..at]),
                    text(statements, past_reference(&action[at + 1..]))
                ));
                continue;
            }
            // The copy lacks the foreign keys that an action may want to drop.
            let action = match after(action, &["drop", "constraint"]).filter(|rest| after(rest, &["if"]).is_none()) {
                Some(rest) => format!("DROP CONSTRAINT IF EXISTS {}", text(statements, rest)),
                None => text(statements, action).to_owned(),
            };
            actions.push(action);
        }
    }
    if concerned {
        Ok(actions)
    } else {
        Err(format!("there is no ALTER TABLE for {table} in the text. For a file, pass \"$(cat FILE)\""))
    }
}

/// What follows a column's foreign key, given the tokens after REFERENCES.
fn past_reference<'a, 'b>(tokens: &'a [&'b str]) -> &'a [&'b str] {
    let mut rest = match tokens {
        [_, ".", _, rest @ ..] | [_, rest @ ..] => rest,
        [] => tokens,
    };
    if rest.first() == Some(&"(") {
        rest = rest.splitn(2, |token| *token == ")").nth(1).unwrap_or_default();
    }
    let clauses = "match full,match simple,on delete,on update,no action,restrict,cascade,set null,set default,\
                   deferrable,not deferrable,initially deferred,initially immediate";
    while let Some(later) = clauses.split(',').find_map(|clause| after(rest, &clause.split(' ').collect::<Vec<_>>())) {
        rest = later;
    }
    rest
}

fn after<'a, 'b>(tokens: &'a [&'b str], words: &[&str]) -> Option<&'a [&'b str]> {
    let (head, rest) = tokens.split_at_checked(words.len())?;
    head.iter().zip(words).all(|(token, word)| token.eq_ignore_ascii_case(word)).then_some(rest)
}

fn identifier(token: &str) -> String {
    match token.strip_circumfix('"', '"') {
        Some(quoted) => quoted.replace("\"\"", "\""),
        None => token.to_ascii_lowercase(),
    }
}

/// The stretch of `whole` that these tokens cover.
fn text<'a>(whole: &'a str, tokens: &[&str]) -> &'a str {
    let offset = |token: &str| token.as_ptr() as usize - whole.as_ptr() as usize;
    tokens.first().zip(tokens.last()).map_or("", |(first, last)| &whole[offset(first)..offset(last) + last.len()])
}

/// Words, quoted texts and single signs, without the comments.
fn tokens(sql: &str) -> Result<Vec<&str>, String> {
    let (mut rest, mut tokens) = (sql.trim_start_matches('\u{feff}').trim_start(), Vec::new());
    let is_word = |character: char| character.is_alphanumeric() || character == '_';
    while let Some(first) = rest.chars().next() {
        let closed_by = |from: usize, end: &str| rest[from..].find(end).map(|at| from + at + end.len());
        let dollar_tag = rest
            .strip_prefix('$')
            .and_then(|tag| tag.split_once('$'))
            .map(|(tag, _)| tag)
            .filter(|tag| tag.chars().all(is_word));
        let length = match first {
            _ if rest.starts_with("--") => closed_by(2, "\n").or(Some(rest.len())),
            _ if rest.starts_with("/*") => closed_by(2, "*/"),
            'e' | 'E' if rest[1..].starts_with('\'') => quoted_length(&rest[1..], true).map(|length| length + 1),
            '\'' | '"' => quoted_length(rest, false),
            '$' if let Some(tag) = dollar_tag => closed_by(tag.len() + 2, &rest[..tag.len() + 2]),
            _ if is_word(first) => rest.find(|character| !is_word(character) && character != '$').or(Some(rest.len())),
            _ => Some(first.len_utf8()),
        };
        let (token, after) = rest.split_at(length.ok_or("a quote or a comment in the statements is not closed")?);
        tokens.extend((!token.starts_with("--") && !token.starts_with("/*")).then_some(token));
        rest = after.trim_start();
    }
    Ok(tokens)
}

fn quoted_length(text: &str, has_escapes: bool) -> Option<usize> {
    let (bytes, mut at) = (text.as_bytes(), 1);
    loop {
        match *bytes.get(at)? {
            b'\\' if has_escapes => at += 2,
            quote if quote == bytes[0] && bytes.get(at + 1) == Some(&quote) => at += 2,
            quote if quote == bytes[0] => return Some(at + 1),
            _ => at += 1,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_this_tables_actions_are_kept() {
        let migration = "BEGIN; -- it's weekly\n ALTER TABLE other DROP x; DO $do$ BEGIN; ALTER TABLE orders DROP y; END $do$;
            alter table if exists only PUBLIC.\"orders\" ADD total numeric(8,2) DEFAULT '1;,', OWNER TO x,
              ADD who int REFERENCES people (id) ON DELETE SET NULL NOT NULL, ADD CONSTRAINT f FOREIGN KEY (a) REFERENCES b, DROP CONSTRAINT g;
            /* ; */ ALTER TABLE Orders RENAME a TO b";
        let expected = [
            "ADD total numeric(8,2) DEFAULT '1;,'",
            "ADD who int NOT NULL",
            "DROP CONSTRAINT IF EXISTS g",
            "RENAME a TO b",
        ];
        let table = TableName::new("public", "orders");
        assert_eq!(actions(migration, &table).unwrap(), expected);
        assert!(actions("ALTER TABLE orders RENAME TO old", &table).unwrap_err().contains("another topic"));
        assert!(actions("ALTER TABLE sales.orders DROP x", &table).is_err());
        assert!(actions("ALTER TABLE orders ADD x text DEFAULT 'open", &table).is_err());
    }
}
