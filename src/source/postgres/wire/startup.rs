//! From a list of hosts to an authenticated session whose output does not depend on anyone's settings.

use bytes::BytesMut;
use postgres_protocol::message::frontend;
use socket2::SockRef;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixStream;
use wakeline_actors::Fault;

use super::auth::authenticate;
use super::conninfo::Target;
use super::{ConnInfo, Connection, Error, Fields, Host, Provider, Socket, code, quote_name, tls};
use crate::source::socket::connect_tcp;
use crate::source::tls::SslMode;

/// Sent with the start-up message, which outranks the server's, the database's and the role's settings.
const PINNED: [(&str, &str); 20] = [
    ("client_encoding", "UTF8"),
    ("DateStyle", "ISO"),
    ("IntervalStyle", "iso_8601"),
    ("TimeZone", "UTC"),
    ("bytea_output", "hex"),
    ("extra_float_digits", "3"),
    ("search_path", "pg_catalog"),
    ("quote_all_identifiers", "off"),
    ("standard_conforming_strings", "on"),
    ("array_nulls", "on"),
    // Turns rows that a policy would hide into an error.
    ("row_security", "off"),
    ("default_transaction_isolation", "read committed"),
    ("default_transaction_read_only", "off"),
    ("synchronous_commit", "local"),
    ("lock_timeout", "1s"),
    ("statement_timeout", "20s"),
    ("idle_in_transaction_session_timeout", "0"),
    ("client_min_messages", "warning"),
    ("jit", "off"),
    ("max_parallel_workers_per_gather", "0"),
];

#[derive(Clone, Copy, PartialEq)]
pub enum Mode {
    Sql,
    /// Takes replication commands as well as simple queries.
    Replication,
}

impl Connection {
    /// Connects to the first host that is what `target_session_attrs` asks for.
    pub async fn to_any(info: &ConnInfo) -> Result<(Self, Host), Fault> {
        let (mut faults, mut fallback) = (Vec::new(), None);
        for host in &info.hosts {
            // A login that fails cannot tell who runs the server.
            match Self::to(info, host, Mode::Sql, Provider::SelfHosted).await {
                Ok(connection) => match (info.target, connection.is_standby) {
                    (Target::PreferStandby, false) => fallback = fallback.or(Some((connection, host.clone()))),
                    (Target::Primary, true) => {
                        faults.push(Fault::transient(format!("{host} is a standby, not the primary")))
                    }
                    (Target::Standby, false) => faults.push(Fault::transient(format!("{host} is not a standby"))),
                    _ => return Ok((connection, host.clone())),
                },
                Err(fault) => faults.push(fault),
            }
        }
        fallback.ok_or_else(|| Fault::of_all(&faults))
    }

    pub async fn to(info: &ConnInfo, host: &Host, mode: Mode, provider: Provider) -> Result<Self, Fault> {
        let fresh;
        let info = match &info.password_command {
            Some(command) => {
                fresh = ConnInfo { password: Some(command.run().await?), ..info.clone() };
                &fresh
            }
            None => info,
        };
        let attempts = async {
            let wants_tls = info.tls.mode >= SslMode::Prefer;
            let first = attempt(info, host, mode, wants_tls).await;
            // pg_hba.conf may admit only the other kind of connection.
            let may_switch = matches!(info.tls.mode, SslMode::Allow | SslMode::Prefer);
            match first {
                Err(error) if may_switch && error.is(&[code::INVALID_AUTHORIZATION]) => {
                    match attempt(info, host, mode, !wants_tls).await {
                        Err(second) if second.is(&[code::INVALID_AUTHORIZATION]) => Err(error),
                        // This kind was admitted, so its failure is the one to mend.
                        second => second,
                    }
                }
                first => first,
            }
        };
        let timed_out = |_| Err(Error::Broken(format!("no answer within {:?}", info.connect_timeout)));
        let outcome = tokio::time::timeout(info.connect_timeout, attempts).await.unwrap_or_else(timed_out);
        outcome
            .map_err(|error| explain(info, provider, error).context(format!("cannot connect to PostgreSQL at {host}")))
    }
}

fn explain(info: &ConnInfo, provider: Provider, error: Error) -> Fault {
    let role = quote_name(&info.user);
    match &error {
        Error::Server { code, .. } => match code.as_str() {
            // The next token may be a better one.
            code::INVALID_PASSWORD | code::INVALID_AUTHORIZATION if info.password_command.is_some() => {
                Fault::transient(format!(
                    "{error}. Check what `password_command` prints, and the role's right to use it"
                ))
            }
            code::INVALID_PASSWORD => {
                Fault::definite(format!("{error}. Correct the source's `password` or the one in its `url`"))
            }
            code::INVALID_AUTHORIZATION => Fault::definite(format!(
                "{error}. The role {role} must exist, and pg_hba.conf must admit it to this database from this address"
            )),
            code::UNKNOWN_DATABASE => Fault::definite(format!("{error}. Correct the database in the source's `url`")),
            code::INSUFFICIENT_PRIVILEGE => Fault::definite(format!(
                "{error}. Run: {} GRANT CONNECT ON DATABASE {} TO {role};",
                provider.allow_replication(&info.user),
                quote_name(&info.database)
            )),
            code::TOO_MANY_CONNECTIONS => {
                Fault::transient(format!("{error}. Raise that limit, or end some connections"))
            }
            _ => Fault::transient(error.to_string()),
        },
        Error::Broken(_) => {
            Fault::transient(format!("{error}. Check that it is running and that the source's `url` is right"))
        }
        Error::Refused(_) => error.into(),
    }
}

async fn attempt(info: &ConnInfo, host: &Host, mode: Mode, wants_tls: bool) -> Result<Connection, Error> {
    let (socket, tcp, certificate_hash) = open_socket(info, host, wants_tls).await?;
    let mut connection = Connection::over(socket, tcp);
    let mut parameters =
        vec![("user", &*info.user), ("database", &info.database), ("application_name", &info.application_name)];
    parameters.extend(info.options.as_deref().map(|options| ("options", options)));
    parameters.extend(PINNED);
    parameters.extend((mode == Mode::Replication).then_some(("replication", "database")));
    connection.send(|out| frontend::startup_message(parameters, out)).await?;
    authenticate(&mut connection, info, certificate_hash).await?;

    loop {
        let (tag, body) = connection.receive().await?;
        let mut fields = Fields(body);
        match tag {
            b'K' => connection.process_id = fields.u32()?,
            b'S' => match (fields.text()?.as_str(), fields.text()?) {
                ("server_version", version) => {
                    connection.version = version
                        .split(|c: char| !c.is_ascii_digit())
                        .next()
                        .and_then(|major| major.parse().ok())
                        .unwrap_or(0)
                }
                ("in_hot_standby", value) => connection.is_standby = value == "on",
                _ => {}
            },
            b'E' => return Err(Error::from_fields(body)),
            b'Z' => break,
            _ => {}
        }
    }
    if connection.version < 14 {
        return Err(Error::Refused(format!(
            "it runs PostgreSQL {}, and wakeline needs 14 or later",
            connection.version
        )));
    }
    // The currency's scale follows from the locale that the application writes in, so it is read before that is pinned.
    let money = "SELECT set_config('lc_monetary', substr(setting, 13), false) FROM pg_db_role_setting, unnest(setconfig) setting
                 WHERE setrole = 0 AND setting LIKE 'lc_monetary=%'
                 AND setdatabase = (SELECT oid FROM pg_database WHERE datname = current_database());
                 SELECT scale(0::money::numeric)";
    let no_transaction_timeout = if connection.version >= 17 { "SET transaction_timeout = 0" } else { "" };
    let rest = format!("{money}; SET lc_monetary = 'C'; SET idle_session_timeout = 0; {no_transaction_timeout}");
    connection.money_scale = connection.row(&rest).await?.get(0)?;
    Ok(connection)
}

type Opened = (Box<dyn Socket>, Option<socket2::Socket>, Option<Vec<u8>>);

async fn open_socket(info: &ConnInfo, host: &Host, wants_tls: bool) -> Result<Opened, Error> {
    if host.is_unix_socket() {
        return Ok((Box::new(UnixStream::connect(format!("{}/.s.PGSQL.{}", host.name, host.port)).await?), None, None));
    }
    let mut tcp = connect_tcp(host.address.as_deref().unwrap_or(&host.name), host.port).await?;
    let handle = SockRef::from(&tcp).try_clone()?;
    if wants_tls {
        let mut request = BytesMut::new();
        frontend::ssl_request(&mut request);
        tcp.write_all(&request).await?;
        match tcp.read_u8().await? {
            b'S' => {
                let (stream, certificate_hash) = tls::handshake(info, host, tcp).await?;
                return Ok((Box::new(stream), Some(handle), certificate_hash));
            }
            b'N' if info.tls.mode < SslMode::Require => {}
            b'N' => {
                return Err(Error::Refused(
                    "it does not offer TLS, which `sslmode` demands. Set ssl = on in postgresql.conf".into(),
                ));
            }
            _ => return Err(Error::unexpected("an odd answer to the request for TLS")),
        }
    }
    Ok((Box::new(tcp), Some(handle), None))
}
