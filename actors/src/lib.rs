pub fn x() {
    let _ = rocksdb::DB::open_default("/tmp/xx").unwrap();
}
