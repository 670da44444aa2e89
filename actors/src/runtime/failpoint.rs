//! Lets tests break an actor. Compiled into debug builds only.
//!
//! With `WAKELINE_FAILPOINTS` naming a folder, an actor's next step consumes the file there that is named after its
//! kind (`Supervisor.NAME` for a Supervisor), and does what the file says: `panic`, `stall` (never finish), or `block`
//! (hold its thread until a file named `unblock` appears).

use super::ActorKind;

#[cfg(debug_assertions)]
pub(super) async fn pass(kind: ActorKind, name: &str) {
    use std::path::PathBuf;
    use std::sync::LazyLock;

    static FOLDER: LazyLock<Option<PathBuf>> =
        LazyLock::new(|| std::env::var_os("WAKELINE_FAILPOINTS").map(Into::into));
    let Some(folder) = &*FOLDER else { return };
    let file =
        folder.join(if kind == ActorKind::Supervisor { format!("{kind:?}.{name}") } else { format!("{kind:?}") });
    let Ok(action) = std::fs::read_to_string(&file) else { return };
    if std::fs::remove_file(&file).is_err() {
        return;
    }
    match action.as_str() {
        "stall" => std::future::pending().await,
        "block" => {
            while !folder.join("unblock").exists() {
                std::thread::sleep(std::time::Duration::from_millis(10));
            }
        }
        _ => panic!("injected"),
    }
}

#[cfg(not(debug_assertions))]
pub(super) async fn pass(_: ActorKind, _: &str) {}
