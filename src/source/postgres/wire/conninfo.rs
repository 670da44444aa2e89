//! libpq's two ways of writing where to connect: a URL, or `key=value` pairs.
//!
//! The text may hold a password, so no error quotes it.

use std::fmt;
use std::path::Path;
use std::time::Duration;

use crate::secret_command::SecretCommand;
use crate::source::tls::{SslMode, Tls};
use crate::source::url::{self, Pairs, choice, encode, url_pairs};

const KEYS: &str = "host hostaddr port dbname user password options application_name connect_timeout client_encoding \
                    sslmode sslrootcert sslcert sslkey sslpassword channel_binding target_session_attrs";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ChannelBinding {
    Disable,
    Prefer,
    Require,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Target {
    Any,
    Primary,
    Standby,
    PreferStandby,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Host {
    /// A name, an address, or the folder of a unix socket.
    pub name: String,
    /// Where to connect instead of looking `name` up.
    pub address: Option<String>,
    pub port: u16,
}

impl Host {
    pub fn is_unix_socket(&self) -> bool {
        self.name.starts_with('/')
    }
}

impl fmt::Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.name, self.port)
    }
}

#[derive(Clone, PartialEq)]
pub struct ConnInfo {
    pub hosts: Vec<Host>,
    pub database: String,
    pub user: String,
    pub password: Option<String>,
    /// Outranks `password`.
    pub password_command: Option<SecretCommand>,
    pub options: Option<String>,
    pub application_name: String,
    pub connect_timeout: Duration,
    /// The user vouches that a SQL_ASCII database holds UTF-8.
    pub declares_utf8: bool,
    pub tls: Tls,
    pub channel_binding: ChannelBinding,
    pub target: Target,
}

impl ConnInfo {
    /// Certificate paths are taken relative to `base`.
    pub fn parse(text: &str, base: &Path) -> Result<Self, String> {
        let pairs = pairs(text)?;
        if let Some(key) = pairs.keys().find(|key| !KEYS.split_whitespace().any(|known| known == *key)) {
            // An unescaped password can spill into a key, so only a near miss is named.
            let hint = crate::wording::nearest(key, KEYS.split_whitespace());
            let named = hint
                .map_or("a parameter is unknown".into(), |hint| format!("`{key}` is unknown; did you mean `{hint}`?"));
            return Err(format!("{named} (the parameters are {})", KEYS.replace(' ', ", ")));
        }
        let hosts = hosts(&pairs)?;
        let user = pairs.get("user").ok_or("it names no user. Write it as postgres://USER@HOST/DATABASE")?.clone();
        use {SslMode::*, Target::*};
        let ssl_modes = [
            ("disable", Disable),
            ("allow", Allow),
            ("prefer", Prefer),
            ("require", Require),
            ("verify-ca", VerifyCa),
            ("verify-full", VerifyFull),
        ];
        let bindings = [
            ("disable", ChannelBinding::Disable),
            ("prefer", ChannelBinding::Prefer),
            ("require", ChannelBinding::Require),
        ];
        let targets = [
            ("any", Any),
            ("primary", Primary),
            ("read-write", Primary),
            ("standby", Standby),
            ("read-only", Standby),
            ("prefer-standby", PreferStandby),
        ];
        Ok(Self {
            database: pairs.get("dbname").unwrap_or(&user).clone(),
            user,
            password: pairs.get("password").cloned(),
            password_command: None,
            options: pairs.get("options").cloned(),
            application_name: pairs.get("application_name").map_or("wakeline", String::as_str).to_owned(),
            connect_timeout: Duration::from_secs(match url::connect_timeout(&pairs)? {
                0 => 3600,
                seconds => seconds.min(3600),
            }),
            declares_utf8: choice(&pairs, "client_encoding", &[("utf8", true), ("utf-8", true)])?.unwrap_or(false),
            tls: Tls::parse(&pairs, base, &ssl_modes, Prefer)?,
            channel_binding: choice(&pairs, "channel_binding", &bindings)?.unwrap_or(ChannelBinding::Prefer),
            // A slot follows the primary, so that is the one to find among several.
            target: choice(&pairs, "target_session_attrs", &targets)?.unwrap_or(if hosts.len() > 1 {
                Primary
            } else {
                Any
            }),
            hosts,
        })
    }

    /// For the commands that have no config to give a password.
    pub fn or_password_from_env(self) -> Self {
        Self { password: self.password.or(std::env::var("PGPASSWORD").ok()), ..self }
    }

    /// The same connection as a URL that is safe to write down. `text` must have been accepted by [`Self::parse`].
    pub fn without_secrets(text: &str) -> String {
        let mut pairs = pairs(text).unwrap_or_default();
        let address = |host: &Host| match host.name.contains(':') {
            true => format!("[{}]:{}", host.name, host.port),
            false => format!("{}:{}", encode(&host.name), host.port),
        };
        let addresses = hosts(&pairs).unwrap_or_default().iter().map(address).collect::<Vec<_>>().join(",");
        let [user, database, ..] =
            ["user", "dbname", "host", "port"].map(|key| encode(&pairs.remove(key).unwrap_or_default()));
        format!("postgres://{user}@{addresses}/{database}{}", url::shown_query(&pairs))
    }
}

fn pairs(text: &str) -> Result<Pairs, String> {
    let text = text.trim();
    let mut pairs = match text.split_once("://").filter(|(scheme, _)| !scheme.contains('=')) {
        Some((scheme, rest)) if ["postgres", "postgresql"].contains(&&*scheme.to_lowercase()) => url_pairs(rest)?,
        Some(_) => return Err("it must start with postgres:// or postgresql://".into()),
        None => keyword_pairs(text)?,
    };
    pairs.retain(|_, value| !value.is_empty());
    Ok(pairs)
}

fn hosts(pairs: &Pairs) -> Result<Vec<Host>, String> {
    let list = |key: &str| pairs.get(key).map_or(Vec::new(), |list| list.split(',').map(str::trim).collect());
    let (names, addresses, ports) = (list("host"), list("hostaddr"), list("port"));
    let count = names.len().max(addresses.len()).max(1);
    if ports.len() > 1 && ports.len() != count {
        return Err("give one port, or one for each host".into());
    }
    let host = |index: usize| {
        let given = |list: &[&str], index: usize| {
            list.get(index).filter(|entry| !entry.is_empty()).map(|entry| entry.to_string())
        };
        let port = given(&ports, if ports.len() == 1 { 0 } else { index }).map_or(Ok(5432), |port| url::port(&port))?;
        let address = given(&addresses, index);
        Ok(Host { name: given(&names, index).or(address.clone()).unwrap_or("localhost".into()), address, port })
    };
    (0..count).map(host).collect()
}

fn keyword_pairs(mut text: &str) -> Result<Pairs, String> {
    let mut pairs = Pairs::new();
    while !text.is_empty() {
        let (key, rest) =
            text.split_once('=').ok_or("it is neither a postgres:// URL nor a list of key=value pairs")?;
        let rest = rest.trim_start();
        let (quoted, mut value) = (rest.starts_with('\''), String::new());
        let mut characters = rest[usize::from(quoted)..].chars();
        loop {
            match characters.next() {
                None if quoted => return Err("a quoted value in it is not closed".into()),
                Some('\'') if quoted => break,
                Some('\\') => value.extend(characters.next()),
                Some(character) if quoted || !character.is_whitespace() => value.push(character),
                _ => break,
            }
        }
        pairs.insert(key.trim().to_owned(), value);
        text = characters.as_str().trim_start();
    }
    Ok(pairs)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &str) -> Result<ConnInfo, String> {
        ConnInfo::parse(text, Path::new("/etc/wakeline"))
    }

    #[test]
    fn a_url_and_its_pairs_mean_the_same() {
        let url = parse("postgresql://c%20dc:p%2Fw@'d@db1:6432,[::1]/sh%C3%B6p?sslmode=Verify-Full&sslrootcert=ca.pem")
            .unwrap();
        let pairs = r"user='c dc' password = p/w@\'d host=db1,::1 port=6432, dbname=shöp sslmode=verify-full sslrootcert=ca.pem";
        assert!(url == parse(pairs).unwrap());
        assert_eq!(url.hosts.iter().map(Host::to_string).collect::<Vec<_>>(), ["db1:6432", "::1:5432"]);
        assert_eq!((&*url.user, url.password.as_deref(), &*url.database), ("c dc", Some("p/w@'d"), "shöp"));
        assert_eq!((url.tls.mode, url.target), (SslMode::VerifyFull, Target::Primary));
        assert_eq!(url.tls.root_cert.unwrap(), Path::new("/etc/wakeline/ca.pem"));
    }

    #[test]
    fn what_is_written_down_has_no_secret() {
        let shown = ConnInfo::without_secrets("user=u password=hunter2 host=db dbname=x sslpassword=hunter2 sslkey=/k");
        assert_eq!(shown, "postgres://u@db:5432/x?sslkey=/k");
        assert_eq!(ConnInfo::without_secrets("postgres://u:hunter2@db/x"), "postgres://u@db:5432/x");
    }

    #[test]
    fn a_unix_socket_is_a_host() {
        for text in ["postgres://cdc@%2Frun%2Fpostgresql/shop", "postgres:///shop?host=/run/postgresql&user=cdc"] {
            assert!(parse(text).unwrap().hosts[0].is_unix_socket());
        }
    }

    #[test]
    fn no_error_shows_the_password() {
        let urls = [
            "postgres://u:hunter/2@db/x",
            "postgres://u:hunter?2@db/x",
            "postgres://u:a?hunter=2@db/x",
            "user=u password=a hunter=2",
        ];
        for url in urls {
            let error = parse(url).err().unwrap();
            assert!(!error.contains("hunter"), "{error}");
        }
        assert!(parse("postgres://u@db/x?sslmod=require").err().unwrap().contains("did you mean `sslmode`"));
    }
}
