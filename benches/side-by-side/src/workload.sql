-- About 260 bytes a row on the wire.
CREATE TABLE orders (
    id bigint PRIMARY KEY,
    quantity integer NOT NULL,
    customer text NOT NULL,
    total numeric(12,2) NOT NULL,
    created_at timestamptz NOT NULL,
    reference uuid NOT NULL,
    paid boolean NOT NULL,
    note text NOT NULL
);

CREATE PUBLICATION orders FOR TABLE orders;

-- With per_second NULL it writes as fast as it can.
CREATE PROCEDURE write_orders(first_id bigint, last_id bigint, per_transaction integer, per_second float8)
LANGUAGE plpgsql AS $$
DECLARE
    words text[] := string_to_array(
        'please leave the parcel at back door with a neighbour if nobody is home ring twice call before delivery '
        'gift wrap and add card for birthday invoice to office address changed fragile glass keep upright second '
        'floor gate code replace damaged item refund shipping express weekend morning after five thanks', ' ');
    -- Each note is a random stretch of this, so that it compresses as prose does.
    prose bytea := (
        SELECT convert_to(string_agg(words[1 + floor(random() * cardinality(words))], ' '), 'UTF8')
        FROM generate_series(1, 200000));
    started timestamptz := clock_timestamp();
BEGIN
    SET plan_cache_mode = force_generic_plan;
    FOR start_id IN first_id..last_id BY per_transaction LOOP
        IF per_second IS NOT NULL THEN
            PERFORM pg_sleep_until(started + make_interval(secs => (start_id - first_id) / per_second));
        END IF;
        INSERT INTO orders
        SELECT id, 1 + random() * 20, 'customer-' || (random() * 1e6)::integer, random() * 1000, clock_timestamp(),
               gen_random_uuid(), random() < 0.8,
               encode(substr(prose, 1 + (random() * (length(prose) - 96))::integer, 96), 'escape')
        FROM generate_series(start_id, least(start_id + per_transaction - 1, last_id)) AS id;
        COMMIT;
    END LOOP;
END $$;

-- Quick to call, for a few rows at a time. One note in a thousand is stored out of line, so an update leaves it out.
CREATE PROCEDURE write_plain(first_id bigint, last_id bigint) LANGUAGE sql AS $$
    INSERT INTO orders
    SELECT id, 1, 'customer-' || id, random() * 1000, clock_timestamp(), gen_random_uuid(), false,
           (SELECT string_agg(md5(random()::text), ' ') FROM generate_series(1, CASE id % 1000 WHEN 0 THEN 500 ELSE 3 END))
    FROM generate_series(first_id, last_id) AS id
$$;
