// With `override`, librdkafka's allocation per record goes through it as well.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() {
    // By default freed pages are kept for a second, which under load is a third of the heap.
    mimalloc::option_set(mimalloc::sys::mi_option_purge_delay, 25);
    let code = wakeline::cli::main();
    // SAFETY: `_exit` has no preconditions. A plain exit would run RocksDB's and OpenSSL's destructors under the
    // threads that still use them; all that must be durable has been synced by now.
    unsafe { libc::_exit(code) }
}
