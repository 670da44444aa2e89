fn main() {
    wakeline_actors::x();
    println!("{:?}", rdkafka::util::get_rdkafka_version())
}
