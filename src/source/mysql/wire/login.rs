//! From a host to a session whose output does not depend on anyone's settings.

use openssl::rsa::{Padding, Rsa};
use openssl::sha::{sha1, sha256};
use tokio::io::AsyncWriteExt;
use tokio::net::UnixStream;
use wakeline_actors::Fault;

use super::{Connection, Error, Fields, Host, Packets, Url, code};
use crate::source::socket::{Socket, connect_tcp};
use crate::source::tls::SslMode;

const SSL: u32 = 1 << 11;
/// Long passwords and flags, protocol 4.1, transactions, secure login, plugins, and a packed length on their data.
const CAPABILITIES: u32 = 1 | 1 << 2 | 1 << 9 | 1 << 13 | 1 << 15 | 1 << 19 | 1 << 21;
const UTF8MB4: u8 = 45;
const NONCE_BYTES: usize = 20;

/// Values come in their columns' own character sets, as they do in the binlog. The version comments pick out what only
/// MySQL or only MariaDB knows: MariaDB passes over `/*!80000`.
const PINNED: &str = "SET NAMES utf8mb4, character_set_results = binary, time_zone = '+00:00', sql_mode = '', \
    autocommit = 1, lock_wait_timeout = 1, sql_quote_show_create = 1, sql_select_limit = 18446744073709551615, \
    sql_big_selects = 1, sql_buffer_result = 0, sql_auto_is_null = 0, completion_type = 0, net_write_timeout = 600, \
    wait_timeout = 28800 \
    /*!80000 , max_execution_time = 0, information_schema_stats_expiry = 0 */ \
    /*!80030 , show_gipk_in_create_table_and_information_schema = 1 */ \
    /*M!100100 , max_statement_time = 0, idle_transaction_timeout = 0, idle_readonly_transaction_timeout = 0 */";

struct Challenge {
    plugin: Vec<u8>,
    nonce: Vec<u8>,
}

impl Connection {
    pub async fn to(url: &Url, host: &Host) -> Result<Self, Fault> {
        let password = match &url.password_command {
            Some(command) => command.run().await?,
            None => url.password.clone().unwrap_or_default(),
        };
        let timed_out = |_| Err(Error::Broken(format!("no answer within {:?}", url.connect_timeout)));
        let outcome = tokio::time::timeout(url.connect_timeout, log_in(url, host, password.as_bytes())).await;
        let explained = |error| explain(url, error).context(format!("cannot connect to MySQL at {host}"));
        outcome.unwrap_or_else(timed_out).map_err(explained)
    }
}

fn explain(url: &Url, error: Error) -> Fault {
    match &error {
        // The next token may be a better one.
        _ if error.is(&[code::LOGIN_DENIED]) && url.password_command.is_some() => {
            Fault::transient(format!("{error}. Check what `password_command` prints, and the user's right to use it"))
        }
        _ if error.is(&[code::LOGIN_DENIED]) => Fault::definite(format!(
            "{error}. Correct the source's user or password, or give the account the TLS that it requires"
        )),
        Error::Broken(_) => {
            Fault::transient(format!("{error}. Check that it is running and that the source's `url` is right"))
        }
        _ => error.into(),
    }
}

async fn log_in(url: &Url, host: &Host, password: &[u8]) -> Result<Connection, Error> {
    let (socket, challenge, uses_tls): (Box<dyn Socket>, _, _) = match host {
        Host::Socket(path) => {
            let mut socket = UnixStream::connect(path).await?;
            let (challenge, _) = greeting(&mut socket).await?;
            (Box::new(socket), challenge, false)
        }
        Host::Tcp(name, port) => {
            let mut tcp = connect_tcp(name, *port).await?;
            let ((challenge, offers_tls), tls) = (greeting(&mut tcp).await?, &url.tls);
            if offers_tls && tls.mode >= SslMode::Prefer {
                tcp.write_all(&[&[32, 0, 0, 1], &opening(true)[..]].concat()).await?;
                let stream = tls.handshake(name, tcp).await.map_err(|fault| match fault.is_transient() {
                    true => Error::Broken(fault.message),
                    false => Error::Refused(fault.message),
                })?;
                (Box::new(stream), challenge, true)
            } else if tls.mode >= SslMode::Require {
                let remedy = "Give the server `ssl_cert` and `ssl_key`";
                return Err(Error::Refused(format!("it does not offer TLS, which `sslmode` demands. {remedy}")));
            } else {
                (Box::new(tcp), challenge, false)
            }
        }
    };
    let mut connection =
        Connection { socket, packets: Packets::default(), is_idle: false, holds_something: false, id: 0 };
    let mut login = Login { password, challenge, is_private: uses_tls || matches!(host, Host::Socket(_)) };
    if login.challenge.plugin != b"caching_sha2_password" {
        login.challenge.plugin = b"mysql_native_password".to_vec();
    }
    let proof = login.proof()?;
    let parts =
        [&opening(uses_tls), url.user.as_bytes(), &[0, proof.len() as u8], &proof, &login.challenge.plugin, &[0]];
    connection.send(1 + u8::from(uses_tls), &parts.concat()).await?;
    login.converse(&mut connection).await?;
    connection.rows(PINNED).await?;
    connection.rows("SET SESSION TRANSACTION ISOLATION LEVEL REPEATABLE READ").await?;
    Ok(connection)
}

/// Also says whether the server offers TLS.
async fn greeting(socket: &mut impl Socket) -> Result<(Challenge, bool), Error> {
    let mut packets = Packets::default();
    for _ in 0..64 {
        if !packets.has_next() {
            packets.fill(socket).await?;
        }
    }
    let packet = Error::check(packets.next().unwrap_or_default())?.to_vec();
    let mut fields = Fields(&packet);
    if fields.u8() != Ok(10) || !packets.is_empty() {
        return Err(Error::unexpected("no MySQL greeting"));
    }
    let (_version, _session, first) = (fields.terminated()?, fields.u32()?, fields.bytes(9)?);
    let (capabilities, _) = (u32::from(fields.u16()?), fields.bytes(16)?);
    let nonce = [&first[..8], &fields.bytes(13)?[..12]].concat();
    Ok((Challenge { nonce, plugin: fields.terminated().unwrap_or_default().to_vec() }, capabilities & SSL != 0))
}

fn opening(uses_tls: bool) -> Vec<u8> {
    let capabilities = CAPABILITIES | if uses_tls { SSL } else { 0 };
    [&capabilities.to_le_bytes()[..], &(1u32 << 30).to_le_bytes(), &[UTF8MB4], &[0; 23]].concat()
}

struct Login<'a> {
    password: &'a [u8],
    challenge: Challenge,
    /// Whether the password itself may be sent.
    is_private: bool,
}

impl Login<'_> {
    async fn converse(mut self, connection: &mut Connection) -> Result<(), Error> {
        for _ in 0..8 {
            let answer = match connection.receive().await? {
                [0, ..] => return Ok(()),
                [0xfe, switch @ ..] => {
                    let mut fields = Fields(switch);
                    let plugin = fields.terminated()?.to_vec();
                    self.challenge = Challenge { plugin, nonce: fields.0.iter().copied().take(NONCE_BYTES).collect() };
                    self.proof()?
                }
                // The server knew the proof from its cache, or does not and wants the password.
                [1, 3] => continue,
                [1, 4] if self.is_private => self.plain(),
                [1, 4] => vec![2],
                [1, public_key @ ..] => self.encrypted(public_key)?,
                _ => return Err(Error::unexpected("an unknown step of the login")),
            };
            connection.send(connection.packets.sequence.wrapping_add(1), &answer).await?;
        }
        Err(Error::unexpected("a login that does not end"))
    }

    fn proof(&self) -> Result<Vec<u8>, Error> {
        let (password, nonce) = (self.password, &self.challenge.nonce[..]);
        Ok(match &self.challenge.plugin[..] {
            b"mysql_native_password" | b"caching_sha2_password" if password.is_empty() => Vec::new(),
            b"mysql_native_password" => xor(&sha1(password), &sha1(&[nonce, &sha1(&sha1(password))].concat())),
            b"caching_sha2_password" => xor(&sha256(password), &sha256(&[&sha256(&sha256(password)), nonce].concat())),
            b"sha256_password" | b"mysql_clear_password" if self.is_private || password.is_empty() => self.plain(),
            b"sha256_password" => vec![1],
            b"mysql_clear_password" => {
                return Err(Error::Refused(
                    "it asks for the password in clear, without TLS. Set sslmode=verify-full".into(),
                ));
            }
            other => {
                return Err(Error::Refused(format!(
                    "the account logs in by {}, which wakeline does not speak. \
                     Give it caching_sha2_password or mysql_native_password",
                    other.escape_ascii()
                )));
            }
        })
    }

    fn plain(&self) -> Vec<u8> {
        [self.password, &[0]].concat()
    }

    fn encrypted(&self, public_key: &[u8]) -> Result<Vec<u8>, Error> {
        let key = Rsa::public_key_from_pem(public_key).map_err(|_| Error::unexpected("a public key that is none"))?;
        let mut secret = vec![0; key.size() as usize];
        key.public_encrypt(&xor(&self.plain(), &self.challenge.nonce), &mut secret, Padding::PKCS1_OAEP).map_err(
            |_| Error::Refused("the password is too long to send without TLS. Set sslmode=verify-full".into()),
        )?;
        Ok(secret)
    }
}

fn xor(bytes: &[u8], mask: &[u8]) -> Vec<u8> {
    bytes.iter().zip(mask.iter().cycle()).map(|(byte, mask)| byte ^ mask).collect()
}
