//! Starts the schema registry that a config asks for.

use std::net::{SocketAddr, TcpListener};
use std::sync::Arc;

use actix_web::dev::ServerHandle;
use wakeline_actors::Fault;
use wakeline_actors::format::Registrar;

use crate::config::RegistryConfig;
use crate::registry::builtin::{self, BuiltIn};
use crate::registry::external::External;

pub(super) struct Registry {
    pub registrar: Arc<dyn Registrar>,
    /// With the address that the config gave.
    server: Option<(SocketAddr, TcpListener, ServerHandle)>,
}

impl Registry {
    /// It takes over the socket of `former`, so that consumers are not refused meanwhile.
    pub fn start(config: &RegistryConfig, once: bool, former: Option<&Self>) -> Result<Self, Fault> {
        let settings = match config {
            RegistryConfig::External(settings) => {
                return Ok(Self { registrar: Arc::new(External::new(settings)), server: None });
            }
            // Nobody could rely on a listener that is about to go.
            RegistryConfig::BuiltIn(settings) if once => {
                return Ok(Self { registrar: Arc::new(BuiltIn::start(settings.clone())), server: None });
            }
            RegistryConfig::BuiltIn(settings) => settings,
        };
        let unusable = |error| cannot_listen(settings.listen, "registry", error);
        let listener = match former.and_then(|former| former.server.as_ref()) {
            Some((address, listener, _)) if *address == settings.listen => listener.try_clone(),
            _ => TcpListener::bind(settings.listen),
        };
        let listener = listener.map_err(unusable)?;
        let address = listener.local_addr().map_err(unusable)?;
        tracing::info!(registry = %format_args!("http://{address}"), "serving the schemas in {}", settings.topic);
        let registry = Arc::new(BuiltIn::start(settings.clone()));
        let server = listener.try_clone().and_then(|own| builtin::serve(registry.clone(), own)).map_err(unusable)?;
        let handle = server.handle();
        actix::spawn(server);
        Ok(Self { registrar: registry, server: Some((settings.listen, listener, handle)) })
    }
}

impl Drop for Registry {
    fn drop(&mut self) {
        // The command is sent by the call; the future only tells when it is done.
        self.server.iter().for_each(|(.., handle)| drop(handle.stop(true)));
    }
}

pub fn cannot_listen(address: SocketAddr, section: &str, error: std::io::Error) -> Fault {
    Fault::definite(format!(
        "cannot listen on {address}: {error}. Stop what uses that port, or choose another with `listen` in [{section}]"
    ))
}
