//! A source's keys that name tables and columns by pattern.

use openssl::hash::MessageDigest;
use toml::Spanned;
use wakeline_actors::model::Operation;

use crate::config::keys::source::{ByPattern, Columns, HashAlgorithm, Skippable, Source};
use crate::config::parse::Mistake;
use crate::config::values::Choice;
use crate::pattern::{Lists, Pattern, Rules};
use crate::shaping::{Disguise, Hash, Shapes};
use crate::source::TableSelection;

/// For names of that many parts. One that is too short would match nothing, and so exclude or hide nothing.
fn pattern<T>(text: &str, place: &Spanned<T>, parts: usize) -> Result<Pattern, Mistake> {
    let pattern = Pattern::new(text).map_err(|message| Mistake::at(place, message))?;
    match parts {
        _ if !pattern.lacks_parts(parts) => Ok(pattern),
        2 => Err(Mistake::at(
            place,
            format!(
                "this matches schema.table, so write {text:?} as \"public.{text}\", or for MySQL with its database"
            ),
        )),
        _ => Err(Mistake::at(
            place,
            format!("this matches schema.table.column, so write {text:?} in full, or as \"*.{text}\""),
        )),
    }
}

pub fn patterns(texts: &[Spanned<String>], parts: usize) -> Result<Vec<Pattern>, Mistake> {
    texts.iter().map(|text| pattern(text.get_ref(), text, parts)).collect()
}

pub fn by_pattern<K, V>(
    keys: &ByPattern<K>,
    parts: usize,
    value: impl Fn(&Spanned<String>, &K) -> Result<V, Mistake>,
) -> Result<Vec<(Pattern, V)>, Mistake> {
    keys.iter().map(|(text, key)| Ok((pattern(text.get_ref(), text, parts)?, value(text, key)?))).collect()
}

pub fn tables(section: &Source) -> Result<TableSelection, Mistake> {
    let lists = |key: &str, include: &Option<Spanned<Vec<String>>>, exclude, parts| {
        let compile = |list: &Spanned<Vec<String>>| match &list.get_ref()[..] {
            [] => Err(Mistake::at(
                list,
                format!("`{key}` is empty, so nothing would be captured. Leave it out to capture every table"),
            )),
            texts => texts.iter().map(|text| pattern(text, list, parts)).collect(),
        };
        Ok(Lists { include: include.as_ref().map(compile).transpose()?, exclude: patterns(exclude, parts)? })
    };
    Ok(TableSelection {
        tables: lists("tables", &section.tables, &section.exclude_tables, 2)?,
        schemas: lists("schemas", &section.schemas, &section.exclude_schemas, 1)?,
    })
}

pub fn operations(choices: &[Choice<Skippable>]) -> Vec<Operation> {
    let operation = |choice: &Choice<Skippable>| match choice.0 {
        Skippable::Insert => Operation::Insert,
        Skippable::Update => Operation::Update,
        Skippable::Delete => Operation::Delete,
        Skippable::Truncate => Operation::Truncate,
    };
    choices.iter().map(operation).collect()
}

pub fn shapes(section: &Source) -> Result<Option<Shapes>, Mistake> {
    if section.columns.is_none() && section.table_keys.is_none() && section.table_skip_operations.is_none() {
        return Ok(None);
    }
    let no_rules = Columns::default();
    let columns = section.columns.as_ref().map_or(&no_rules, Spanned::get_ref);
    let key = |place: &_, names: &Vec<String>| names.iter().map(|name| pattern(name, place, 1)).collect();
    let keys = section.table_keys.as_ref().map(|keys| by_pattern(keys.get_ref(), 2, key));
    let skipped = section
        .table_skip_operations
        .as_ref()
        .map(|keys| by_pattern(keys.get_ref(), 2, |_, choices| Ok(operations(choices))));
    Ok(Some(Shapes {
        columns: Lists {
            include: columns.include.as_ref().map(|list| patterns(list, 3)).transpose()?,
            exclude: patterns(&columns.exclude, 3)?,
        },
        disguises: Rules::new(disguises(columns)?),
        reveal: patterns(&columns.reveal, 3)?,
        keys: Rules::new(keys.transpose()?.unwrap_or_default()),
        skipped: Rules::new(skipped.transpose()?.unwrap_or_default()),
    }))
}

fn disguises(columns: &Columns) -> Result<Vec<(Pattern, Disguise)>, Mistake> {
    let algorithm = match columns.hash_algorithm.0 {
        HashAlgorithm::Sha256 => MessageDigest::sha256(),
        HashAlgorithm::Sha512 => MessageDigest::sha512(),
        HashAlgorithm::Sha384 => MessageDigest::sha384(),
        HashAlgorithm::Sha224 => MessageDigest::sha224(),
        HashAlgorithm::Sha1 => MessageDigest::sha1(),
        HashAlgorithm::Md5 => MessageDigest::md5(),
    };
    let mut all = by_pattern(&columns.hash, 3, |place, key| match key.0.clone() {
        key if key.is_empty() => {
            Err(Mistake::at(place, "a hash needs a secret key, or anyone could try values against it"))
        }
        key => Ok(Disguise::Hash(Hash { method: columns.hash_method.0, algorithm, key })),
    })?;
    all.extend(by_pattern(&columns.mask, 3, |_, &length| Ok(Disguise::Mask(length.into())))?);
    all.extend(by_pattern(&columns.truncate, 3, |_, &length| Ok(Disguise::Truncate(length as usize)))?);
    Ok(all)
}
