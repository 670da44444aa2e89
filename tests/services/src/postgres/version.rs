use std::fs::read_dir;
use std::ops::RangeInclusive;
use std::path::PathBuf;

use crate::installed;

/// Where `Conda` installations are looked for.
const CONDA_MAJORS: RangeInclusive<u32> = 14..=18;

/// An installation of PostgreSQL.
#[derive(Clone, Copy, Debug, Default, Eq, Hash, PartialEq)]
pub enum PgVersion {
    /// The newest of the distribution's packages.
    #[default]
    System,
    /// This major version from conda-forge.
    Conda(u32),
}

impl PgVersion {
    /// Oldest first.
    pub fn installed() -> Vec<Self> {
        let candidates = CONDA_MAJORS.map(Self::Conda).chain([Self::System]);
        let mut versions: Vec<Self> = candidates.filter(|version| version.find().is_some()).collect();
        versions.sort_by_key(|version| version.major());
        versions
    }

    pub fn newest() -> Self {
        Self::installed().pop().unwrap_or_else(|| installed::missing("PostgreSQL"))
    }

    pub fn major(self) -> u32 {
        self.require().0
    }

    pub fn bin_dir(self) -> PathBuf {
        self.require().1.join("bin")
    }

    fn require(self) -> (u32, PathBuf) {
        self.find().unwrap_or_else(|| installed::missing(&format!("PostgreSQL {self:?}")))
    }

    fn find(self) -> Option<(u32, PathBuf)> {
        match self {
            Self::Conda(major) => Some((major, installed::find(&format!("postgres-{major}"))?)),
            Self::System => read_dir("/usr/lib/postgresql")
                .ok()?
                .flatten()
                .filter(|entry| entry.path().join("bin/initdb").exists())
                .filter_map(|entry| Some((entry.file_name().to_str()?.parse().ok()?, entry.path())))
                .max(),
        }
    }
}
