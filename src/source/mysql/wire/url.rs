//! Where to connect: `mysql://USER:PASSWORD@HOST:PORT/DATABASE?sslmode=…`. No error quotes it, as it may hold a password.

use std::fmt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use crate::secret_command::SecretCommand;
use crate::source::tls::{SslMode, Tls};
use crate::source::url::{self, encode, url_pairs};

const PARAMETERS: [&str; 7] =
    ["sslmode", "sslrootcert", "sslcert", "sslkey", "sslpassword", "socket", "connect_timeout"];
/// What MySQL's own clients call them.
const ALIASES: [(&str, &str); 4] =
    [("ssl-mode", "sslmode"), ("ssl-ca", "sslrootcert"), ("ssl-cert", "sslcert"), ("ssl-key", "sslkey")];
const SSL_MODES: [(&str, SslMode); 10] = [
    ("disable", SslMode::Disable),
    ("prefer", SslMode::Prefer),
    ("require", SslMode::Require),
    ("verify-ca", SslMode::VerifyCa),
    ("verify-full", SslMode::VerifyFull),
    ("DISABLED", SslMode::Disable),
    ("PREFERRED", SslMode::Prefer),
    ("REQUIRED", SslMode::Require),
    ("VERIFY_CA", SslMode::VerifyCa),
    ("VERIFY_IDENTITY", SslMode::VerifyFull),
];

#[derive(Clone, Debug, PartialEq)]
pub enum Host {
    Tcp(String, u16),
    Socket(PathBuf),
}

impl fmt::Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tcp(name, port) if name.contains(':') => write!(f, "[{name}]:{port}"),
            Self::Tcp(name, port) => write!(f, "{name}:{port}"),
            Self::Socket(path) => path.display().fmt(f),
        }
    }
}

#[derive(Clone)]
pub struct Url {
    /// `mysql` or `mariadb`. Either reads either server; it names the connector in Debezium's format.
    pub scheme: &'static str,
    pub hosts: Vec<Host>,
    /// May be empty.
    pub database: String,
    pub user: String,
    pub password: Option<String>,
    /// Outranks `password`.
    pub password_command: Option<SecretCommand>,
    pub connect_timeout: Duration,
    /// The same as text that is safe to write down.
    pub without_secrets: String,
    pub(super) tls: Tls,
}

fn split_scheme(text: &str) -> Option<(&'static str, &str)> {
    let (given, rest) = text.trim().split_once("://")?;
    Some((["mysql", "mariadb"].into_iter().find(|scheme| scheme.eq_ignore_ascii_case(given))?, rest))
}

impl Url {
    /// Paths are taken relative to `base`.
    pub fn parse(text: &str, base: &Path) -> Result<Self, String> {
        let (scheme, rest) = split_scheme(text).ok_or("it must start with mysql:// or mariadb://")?;
        let mut pairs = url_pairs(rest)?;
        for (alias, key) in ALIASES {
            if pairs.remove(alias).and_then(|value| pairs.insert(key.to_owned(), value)).is_some() {
                return Err(format!("it has both `{alias}` and `{key}`, which are the same. Keep one"));
            }
        }
        let [user, password, names, ports, database] =
            ["user", "password", "host", "port", "dbname"].map(|key| pairs.remove(key).unwrap_or_default());
        pairs.retain(|_, value| !value.is_empty());
        if let Some(key) = pairs.keys().find(|key| !PARAMETERS.contains(&key.as_str())) {
            // An unescaped password can spill into a key, so only a near miss is named.
            let hint = crate::wording::nearest(key, PARAMETERS);
            let named = hint.map_or("a parameter is unknown".into(), |hint| format!("did you mean `{hint}`?"));
            return Err(format!("{named} (the parameters are {})", PARAMETERS.join(", ")));
        } else if user.is_empty() {
            return Err(format!("it names no user. Write it as {scheme}://USER@HOST/DATABASE"));
        }
        let host = |(name, port): (&str, &str)| {
            let port = if port.is_empty() { 3306 } else { url::port(port)? };
            Ok(Host::Tcp(if name.is_empty() { "localhost" } else { name }.to_owned(), port))
        };
        let hosts = names.split(',').zip(ports.split(',')).map(host).collect::<Result<Vec<_>, String>>()?;
        let seconds = url::connect_timeout(&pairs)?.clamp(1, 3600);
        let addresses = hosts.iter().map(Host::to_string).collect::<Vec<_>>().join(",");
        let shown =
            format!("{scheme}://{}@{addresses}/{}{}", encode(&user), encode(&database), url::shown_query(&pairs));
        let usual_mode = if pairs.contains_key("sslrootcert") { SslMode::VerifyCa } else { SslMode::Prefer };
        Ok(Self {
            scheme,
            hosts: pairs.get("socket").map_or(hosts, |socket| vec![Host::Socket(base.join(socket))]),
            database,
            user,
            password: Some(password).filter(|password| !password.is_empty()),
            password_command: None,
            connect_timeout: Duration::from_secs(seconds),
            without_secrets: shown,
            tls: Tls::parse(&pairs, base, &SSL_MODES, usual_mode)?,
        })
    }

    /// For the commands that have no config to give a password.
    pub fn or_password_from_env(self) -> Self {
        Self { password: self.password.or(std::env::var("MYSQL_PWD").ok()), ..self }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn secrets_stay_out_of_what_is_shown() {
        let parse = |text| Url::parse(text, Path::new("/etc"));
        let url = parse("MariaDB://c%40dc:p%2Fw@a,[::1]:3307/my%20shop?ssl-mode=REQUIRED&sslpassword=hidden").unwrap();
        assert_eq!(url.without_secrets, "mariadb://c%40dc@a:3306,[::1]:3307/my%20shop?sslmode=REQUIRED");
        assert_eq!((url.password.as_deref(), url.tls.mode), (Some("p/w"), SslMode::Require));
        assert_eq!(parse("mysql://u@h?ssl-ca=ca.pem").unwrap().tls.mode, SslMode::VerifyCa);
        assert!(parse("mysql://u@h?sslmode=verify-full&ssl-mode=DISABLED").is_err());
        for text in
            ["mysql://cdc:hidden/x@db/shop", "mysql://cdc:a?hidden=1@db", "mysql://db/shop", "mysql://u@h?hidden=1"]
        {
            assert!(!parse(text).err().unwrap().contains("hidden"), "{text}");
        }
    }
}
