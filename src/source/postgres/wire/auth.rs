//! Answers the server's request for a password: in clear, as MD5, or by SCRAM.

use postgres_protocol::authentication::{md5_hash, sasl};
use postgres_protocol::message::frontend;

use super::conninfo::ChannelBinding;
use super::{ConnInfo, Connection, Error, Fields};

pub(super) async fn authenticate(
    connection: &mut Connection,
    info: &ConnInfo,
    certificate_hash: Option<Vec<u8>>,
) -> Result<(), Error> {
    let missing = || {
        Error::Refused(
            "it asks for a password. Put it in the URL, or set the source's `password` or `password_file`".into(),
        )
    };
    let password = || info.password.as_deref().map(str::as_bytes).ok_or_else(missing);
    let unbound = || Error::Refused("channel_binding=require needs TLS, and scram-sha-256 in pg_hba.conf".into());
    let must_bind = info.channel_binding == ChannelBinding::Require;
    let (mut scram, mut server_proven) = (None::<sasl::ScramSha256>, false);
    loop {
        let (tag, body) = connection.receive().await?;
        let mut fields = Fields(body);
        let request = match tag {
            b'R' => fields.u32()?,
            b'E' => return Err(Error::from_fields(body)),
            _ => return Err(Error::unexpected("an odd answer to the start-up message")),
        };
        let data = fields.0.to_vec();
        match (request, &mut scram) {
            (0, Some(_)) if !server_proven => return Err(Error::unexpected("no proof that it knows the password")),
            (0 | 3 | 5, None) if must_bind => return Err(unbound()),
            (0, _) => return Ok(()),
            (3, None) => {
                let password = password()?;
                connection.send(|out| frontend::password_message(password, out)).await?
            }
            (5, None) => {
                let salt = data.try_into().map_err(|_| Error::unexpected("an odd salt"))?;
                let hash = md5_hash(info.user.as_bytes(), password()?, salt);
                connection.send(|out| frontend::password_message(hash.as_bytes(), out)).await?
            }
            (10, None) => {
                let offers_binding =
                    data.split(|&byte| byte == 0).any(|name| name == sasl::SCRAM_SHA_256_PLUS.as_bytes());
                let (mechanism, binding) =
                    match certificate_hash.clone().filter(|_| info.channel_binding != ChannelBinding::Disable) {
                        Some(hash) if offers_binding => {
                            (sasl::SCRAM_SHA_256_PLUS, sasl::ChannelBinding::tls_server_end_point(hash))
                        }
                        _ if must_bind => return Err(unbound()),
                        Some(_) => (sasl::SCRAM_SHA_256, sasl::ChannelBinding::unrequested()),
                        None => (sasl::SCRAM_SHA_256, sasl::ChannelBinding::unsupported()),
                    };
                let scram = scram.insert(sasl::ScramSha256::new(password()?, binding));
                connection.send(|out| frontend::sasl_initial_response(mechanism, scram.message(), out)).await?
            }
            (11, Some(scram)) => {
                scram.update(&data)?;
                connection.send(|out| frontend::sasl_response(scram.message(), out)).await?
            }
            (12, Some(scram)) => server_proven = scram.finish(&data).map(|()| true)?,
            _ => return Err(Error::Refused(
                "it asks for a kind of authentication that wakeline lacks. Use scram-sha-256 or cert in pg_hba.conf"
                    .into(),
            )),
        }
    }
}
