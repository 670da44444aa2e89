// With `override`, librdkafka's allocation per record goes through it as well.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() {
    let code = wakeline::cli::main();
    // SAFETY: `_exit` has no preconditions. A plain exit would run RocksDB's and OpenSSL's destructors under the
    // threads that still use them; all that must be durable has been synced by now.
    unsafe { libc::_exit(code) }
}
