//! From a config's text to its keys, with the environment filled in.
//!
//! Variables are replaced in the parsed strings rather than in the text, so their values stay text whatever they hold.
//! An error gives the line's number but never its content, which may be a secret.

use std::ops::Range;

use serde::Deserialize;
use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::keys::File;
use crate::wording::nearest;

/// A fault in the config, and where it is.
#[derive(Debug)]
pub struct Mistake {
    pub span: Option<Range<usize>>,
    pub message: String,
}

impl Mistake {
    pub fn at<T>(place: &Spanned<T>, message: impl Into<String>) -> Self {
        Self { span: Some(place.span()), message: message.into() }
    }

    pub fn anywhere(message: impl Into<String>) -> Self {
        Self { span: None, message: message.into() }
    }
}

pub type Environment<'a> = &'a dyn Fn(&str) -> Option<String>;

/// Gives the keys twice: typed, and as they are written.
pub fn parse(text: &str, environment: Environment) -> Result<(File, toml::Table), Mistake> {
    let mistake = |error: toml::de::Error| Mistake { span: error.span(), message: reword(error.message()) };
    let mut table = DeTable::parse(text).map_err(mistake)?;
    table.get_mut().iter_mut().try_for_each(|(_, value)| fill_in(value, environment))?;
    let file = File::deserialize(toml::de::Deserializer::from(table.clone())).map_err(mistake)?;
    Ok((file, toml::Table::deserialize(toml::de::Deserializer::from(table)).map_err(mistake)?))
}

fn fill_in(value: &mut Spanned<DeValue>, environment: Environment) -> Result<(), Mistake> {
    let span = Some(value.span());
    match value.get_mut() {
        DeValue::String(text) => *text = expand(text, environment).map_err(|message| Mistake { span, message })?.into(),
        DeValue::Array(items) => items.iter_mut().try_for_each(|item| fill_in(item, environment))?,
        DeValue::Table(table) => table.iter_mut().try_for_each(|(_, item)| fill_in(item, environment))?,
        _ => {}
    }
    Ok(())
}

/// So that no part of it is read as a variable.
pub fn escape(text: &str) -> String {
    text.replace("${", "$${")
}

fn expand(mut text: &str, environment: Environment) -> Result<String, String> {
    const MALFORMED: &str = "a variable is written ${NAME} or ${NAME:-default}; write a literal ${ as $${";
    let mut expanded = String::new();
    while let Some((before, rest)) = text.split_once("${") {
        if let Some(before) = before.strip_suffix('$') {
            expanded.extend([before, "${"]);
            text = rest;
            continue;
        }
        let (reference, after) = rest.split_once('}').ok_or(MALFORMED)?;
        let (name, default) =
            reference.split_once(":-").map_or((reference, None), |(name, default)| (name, Some(default)));
        if name.is_empty() || !name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_') {
            return Err(MALFORMED.into());
        }
        let value =
            environment(name).filter(|value| !value.is_empty() || default.is_none()).or(default.map(str::to_owned));
        let value = value.ok_or_else(|| {
            format!("the environment variable {name} is not set. Set it, or write ${{{name}:-default}}")
        })?;
        expanded.extend([before, &value]);
        text = after;
    }
    Ok(expanded + text)
}

/// Turns serde's "unknown field `x`, expected one of `a`, `b`" into advice.
fn reword(message: &str) -> String {
    const PLAINER: [(&str, &str); 6] = [
        ("expected a nonzero u", "write a whole number from 1 up, without quotes"),
        ("expected a sequence", "write a list, like [\"a\", \"b\"]"),
        ("expected a string", "write text, between quotes"),
        ("invalid boolean", "write text between quotes; without them only numbers, true and false are values"),
        ("missing opening quote", "a quote is missing, or the line has an odd character such as a no-break space"),
        ("expected struct", "this must be a section of its own, like [sources.NAME] or [sinks.NAME]"),
    ];
    if let Some((_, plainer)) = PLAINER.iter().find(|(phrase, _)| message.contains(phrase)) {
        return (*plainer).to_owned();
    }
    let mut quoted = message.split('`').skip(1).step_by(2);
    let (Some(given), valid) = (quoted.next(), quoted.collect::<Vec<_>>()) else { return message.to_owned() };
    let nearest = nearest(given, valid.iter().copied());
    if message.starts_with("unknown field") {
        match nearest {
            Some(nearest) => format!("unknown key `{given}`; did you mean `{nearest}`?"),
            None => format!("unknown key `{given}`; the keys here are {}", valid.join(", ")),
        }
    } else if message.starts_with("unknown variant") {
        let hint = nearest.map(|nearest| format!(" Did you mean \"{nearest}\"?")).unwrap_or_default();
        format!("\"{given}\" is not one of the choices, which are {}.{hint}", valid.join(", "))
    } else if message.starts_with("missing field") {
        format!("this section needs the key `{given}`")
    } else {
        message.to_owned()
    }
}
