use std::path::PathBuf;
use std::process::Command;

use crate::{Sandbox, run};

/// A throwaway certificate authority and what it signed, as PEM files. Keys are PKCS#8, unencrypted.
pub struct Certificates {
    sandbox: Sandbox,
}

impl Certificates {
    pub fn generate() -> Self {
        let certificates = Self { sandbox: Sandbox::new("certificates") };
        certificates.sandbox.write("openssl.cnf", "[req]\ndistinguished_name = name\n[name]\n");
        for authority in ["ca", "other-ca"] {
            let extensions = ["basicConstraints=critical,CA:TRUE", "keyUsage=critical,keyCertSign"];
            run(&mut certificates.request(authority, &format!("wakeline test {authority}"), &extensions));
        }
        certificates.sign("server", "localhost", &["extendedKeyUsage=serverAuth", "subjectAltName=DNS:localhost"]);
        certificates
    }

    pub fn ca(&self) -> PathBuf {
        self.path("ca.crt")
    }

    /// An authority that signed nothing here.
    pub fn other_ca(&self) -> PathBuf {
        self.path("other-ca.crt")
    }

    /// Valid for `localhost`, and not for `127.0.0.1`.
    pub fn server_cert(&self) -> PathBuf {
        self.path("server.crt")
    }

    pub fn server_key(&self) -> PathBuf {
        self.path("server.key")
    }

    /// Issues a client certificate, and gives its path and that of its key.
    pub fn client(&self, common_name: &str) -> (PathBuf, PathBuf) {
        let folder = tempfile::tempdir_in(self.sandbox.folder()).expect("cannot create a folder").keep();
        let stem = folder.join("client");
        self.sign(&stem.to_string_lossy(), common_name, &["extendedKeyUsage=clientAuth"]);
        (stem.with_extension("crt"), stem.with_extension("key"))
    }

    fn sign(&self, stem: &str, common_name: &str, extensions: &[&str]) {
        run(self.request(stem, common_name, extensions).args(["-CA", "ca.crt", "-CAkey", "ca.key"]));
    }

    fn request(&self, stem: &str, common_name: &str, extensions: &[&str]) -> Command {
        let mut openssl = Command::new("openssl");
        openssl
            .current_dir(self.sandbox.folder())
            .args(["req", "-config", "openssl.cnf", "-x509", "-days", "2", "-nodes"])
            .args(["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-subj", &format!("/CN={common_name}")])
            .args(["-keyout", &format!("{stem}.key"), "-out", &format!("{stem}.crt")])
            .args(extensions.iter().flat_map(|extension| ["-addext", extension]));
        openssl
    }

    fn path(&self, file_name: &str) -> PathBuf {
        self.sandbox.folder().join(file_name)
    }
}
