//! Asks the group's coordinator who is in it. rdkafka's own call asks every broker, and so fails while one is down.

use std::ffi::{CStr, CString, c_char};

use rdkafka::bindings as c;
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use wakeline_actors::Fault;

use super::member::Member;

const TIMEOUT_MS: i32 = 3000;

/// Each node, with the topics that it is assigned. It has none while the group rebalances.
pub(super) type Roll = Vec<(String, Vec<String>)>;

/// Blocks.
pub(super) fn call(member: &Member) -> Result<Roll, Fault> {
    let (client, group) = (member.client().native_ptr(), CString::new(&*member.group().name).expect("it is a name"));
    // SAFETY: the client is alive, and copies the request. Each object made here is destroyed once, after its last use.
    let outcome = unsafe {
        let queue = c::rd_kafka_queue_new(client);
        let options = c::rd_kafka_AdminOptions_new(client, c::rd_kafka_admin_op_t::RD_KAFKA_ADMIN_OP_ANY);
        c::rd_kafka_AdminOptions_set_request_timeout(options, TIMEOUT_MS, [0; 64].as_mut_ptr(), 64);
        c::rd_kafka_DescribeConsumerGroups(client, &mut group.as_ptr(), 1, options, queue);
        let event = c::rd_kafka_queue_poll(queue, 2 * TIMEOUT_MS);
        let outcome = if event.is_null() { Err(Code::OperationTimedOut) } else { read(event) };
        c::rd_kafka_event_destroy(event);
        c::rd_kafka_AdminOptions_destroy(options);
        c::rd_kafka_queue_destroy(queue);
        outcome
    };
    outcome.map_err(|code| member.fault(&KafkaError::GroupListFetch(code)))
}

/// # Safety
/// `event` must be the answer to a request to describe one group.
unsafe fn read(event: *mut c::rd_kafka_event_t) -> Result<Roll, Code> {
    let check = |code: Code| if code == Code::NoError { Ok(()) } else { Err(code) };
    // SAFETY: all of these belong to the event, and each list is read within its own count.
    unsafe {
        let text = |text: *const c_char| CStr::from_ptr(text).to_string_lossy().into_owned();
        check(c::rd_kafka_event_error(event).into())?;
        let (result, mut count) = (c::rd_kafka_event_DescribeConsumerGroups_result(event), 0);
        let groups = c::rd_kafka_DescribeConsumerGroups_result_groups(result, &raw mut count);
        let group = if count == 1 { *groups } else { return Err(Code::Fail) };
        check(c::rd_kafka_error_code(c::rd_kafka_ConsumerGroupDescription_error(group)).into())?;
        let describe = |index| {
            let member = c::rd_kafka_ConsumerGroupDescription_member(group, index);
            let partitions = c::rd_kafka_MemberAssignment_partitions(c::rd_kafka_MemberDescription_assignment(member));
            let elements =
                partitions.as_ref().into_iter().flat_map(|list| (0..list.cnt).map(|at| &*list.elems.add(at as _)));
            let topics = elements.filter(|element| element.partition == 0).map(|element| text(element.topic));
            (text(c::rd_kafka_MemberDescription_client_id(member)), topics.collect())
        };
        let mut roll: Roll = (0..c::rd_kafka_ConsumerGroupDescription_member_count(group)).map(describe).collect();
        roll.sort();
        Ok(roll)
    }
}
