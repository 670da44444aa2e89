use crate::source::postgres::fuzzing::{LSN, OID, ROW, XID, begin, commit, decode, insert, relation, session};

#[test]
fn each_kind_of_change_is_an_event() {
    assert_eq!(decode(&session()).unwrap().changes.len(), 11);
}

#[test]
fn what_would_give_a_wrong_row_or_position_is_refused() {
    let message = |flag: &[u8]| [b"M", flag, LSN, b"audit\0\0\0\0\0"].concat();
    for wrong in [
        [b"I", OID, b"N", ROW, b"N", ROW].concat(),
        [b"U", OID, b"N", ROW, b"K", ROW].concat(),
        [b"I", OID, b"N\0\x02t\xff\xff\xff\xffu"].concat(),
        message(b"\0"),
    ] {
        assert!(decode(&[begin(), relation(b"", b"body"), wrong.clone()]).is_err(), "{}", wrong.escape_ascii());
    }
    assert!(decode(&[begin(), commit(), message(b"\x01")]).is_err());
}

#[test]
fn a_streamed_commit_does_not_bring_back_an_older_shape() {
    let streamed = [[b"S", XID, b"\x01"].concat(), relation(XID, b"old"), insert(XID), b"E".to_vec()];
    let meanwhile = [begin(), relation(b"", b"new"), insert(b""), commit()];
    let after = [[b"c", XID, b"\0", LSN, LSN, LSN].concat(), begin(), insert(b""), commit()];
    let events = decode(&[streamed, meanwhile, after].concat()).unwrap();
    assert!(events.events().map(|event| &event.table().columns[1].name).eq(["old", "new", "new"]));
}
