use wakeline_actors::model::TableName;
use wildmatch::WildMatch;

/// A source's `tables` and `exclude_tables`: globs on `schema.table`, in which only `*` and `?` are special.
#[derive(Clone, Debug, Default)]
pub struct TableSelection {
    include: Option<Vec<WildMatch>>,
    exclude: Vec<WildMatch>,
}

impl TableSelection {
    pub fn new(include: Option<&[String]>, exclude: &[String]) -> Self {
        let compile = |globs: &[String]| globs.iter().map(|glob| WildMatch::new(glob)).collect();
        Self { include: include.map(compile), exclude: compile(exclude) }
    }

    /// Whether the config lists the tables, rather than leaving that to the database.
    pub fn is_explicit(&self) -> bool {
        self.include.is_some()
    }

    pub fn matches(&self, table: &TableName) -> bool {
        let name = table.to_string();
        self.include.as_ref().is_none_or(|globs| globs.iter().any(|glob| glob.matches(&name))) && !self.excludes(table)
    }

    /// Whether `tables` has this very name, rather than a glob that matches it.
    pub fn names(&self, table: &TableName) -> bool {
        self.include.iter().flatten().any(|glob| glob.pattern() == table.to_string())
    }

    pub fn excludes(&self, table: &TableName) -> bool {
        self.exclude.iter().any(|glob| glob.matches(&table.to_string()))
    }

    /// The entries of `tables` that match none of these names.
    pub fn unmatched(&self, names: &[String]) -> Vec<String> {
        let globs = self.include.iter().flatten();
        globs.filter(|glob| !names.iter().any(|name| glob.matches(name))).map(WildMatch::pattern).collect()
    }

    /// Differs when the config asks for other tables.
    pub fn fingerprint(&self) -> String {
        let list = |globs: &[WildMatch]| globs.iter().map(WildMatch::pattern).collect::<Vec<_>>();
        format!("{:?} {:?}", self.include.as_deref().map(list), list(&self.exclude))
    }

    /// The `exclude_tables` line that also leaves out these tables.
    pub fn exclude_line<'a>(&self, tables: impl IntoIterator<Item = &'a TableName>) -> String {
        let globs = self.exclude.iter().map(WildMatch::pattern).chain(tables.into_iter().map(TableName::to_string));
        format!("exclude_tables = {}", toml::Value::from(globs.collect::<Vec<_>>()))
    }
}
