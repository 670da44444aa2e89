-- A shape adds columns to `orders` whose defaults make their values, so that `write_orders` writes every shape.

CREATE PROCEDURE widen(more integer) LANGUAGE plpgsql AS $$
DECLARE
    kinds text[] := ARRAY[
        'integer DEFAULT random() * 1e6', 'text DEFAULT ''v'' || (random() * 1e9)::integer',
        'boolean DEFAULT random() < 0.5', 'bigint DEFAULT random() * 1e12', 'numeric(12,2) DEFAULT random() * 1000',
        'timestamptz DEFAULT clock_timestamp()', 'float8 DEFAULT random()', 'text'];
BEGIN
    EXECUTE 'ALTER TABLE orders ' || (
        SELECT string_agg(format('ADD field_%s %s', n, kinds[1 + n % 8]), ', ') FROM generate_series(1, more) AS n);
END $$;

-- Values that are slow to make are drawn from a stock, which is larger than any batch that gets compressed.
CREATE TABLE stock (n integer PRIMARY KEY, words text, document jsonb, bytes bytea);

CREATE PROCEDURE add_large_values() LANGUAGE plpgsql AS $$
BEGIN
    SET default_toast_compression = lz4;
    INSERT INTO stock (n, document, bytes)
    SELECT n,
           (SELECT jsonb_agg(jsonb_build_object('line', line, 'sku', md5(random()::text), 'price', (random() * 1000)::numeric(6,2),
                                                'tags', jsonb_build_array('gift', 'fragile')))
            FROM generate_series(1, 990) AS line WHERE n >= 0),
           (SELECT string_agg(uuid_send(gen_random_uuid()), '') FROM generate_series(1, 6250) WHERE n >= 0)
    FROM generate_series(0, 99) AS n;
    CREATE SEQUENCE drawn;
    CREATE FUNCTION draw() RETURNS stock LANGUAGE sql
        AS 'SELECT * FROM stock WHERE n = (SELECT nextval(''drawn'') / 2 % 100)';
    ALTER TABLE orders ADD document jsonb DEFAULT (draw()).document, ADD bytes bytea DEFAULT (draw()).bytes;
END $$;

CREATE PROCEDURE add_awkward_text() LANGUAGE plpgsql AS $$
DECLARE
    pieces text[] := ARRAY['"', '\', E'\n', E'\t', E'\r\n', E'\x01', 'Größe', 'naïve', '東京都', 'Привет', '🙂', 'C:\tmp', 'say "no"', ' '];
BEGIN
    INSERT INTO stock (n, words)
    SELECT n, (SELECT left(string_agg(pieces[1 + floor(random() * cardinality(pieces))], ''), 500)
               FROM generate_series(1, 250) WHERE n >= 0)
    FROM generate_series(0, 19999) AS n;
    CREATE FUNCTION draw() RETURNS text LANGUAGE sql
        AS 'SELECT words FROM stock WHERE n = (SELECT floor(random() * 20000)::integer)';
    ALTER TABLE orders ADD remark text DEFAULT draw();
END $$;

CREATE PROCEDURE add_arrays_and_numerics() LANGUAGE plpgsql AS $$
DECLARE
    ten text := 'ARRAY[' || repeat('%1$s, ', 9) || '%1$s]';
BEGIN
    EXECUTE 'ALTER TABLE orders'
        || ' ADD counts integer[] DEFAULT ' || format(ten, '(random() * 1e6)::integer')
        || ', ADD labels text[] DEFAULT ' || format(ten, '''label '' || (random() * 1e4)::integer')
        || ', ADD readings float8[] DEFAULT ' || format(ten, 'random()')
        || ', ADD prices numeric(12,2)[] DEFAULT ' || format(ten, '(random() * 1000)::numeric');
    ALTER TABLE orders
        ADD balance numeric(38,18) DEFAULT random()::numeric * random()::numeric * 1e19,
        ADD supply numeric(78,0) DEFAULT (random()::numeric * 1e15) ^ 4,
        ADD ratio numeric DEFAULT random()::numeric / 7;
END $$;

CREATE PROCEDURE update_and_delete() LANGUAGE plpgsql AS $$
BEGIN
    FOR first_id IN (SELECT min(id) FROM orders)..(SELECT max(id) FROM orders) BY 500 LOOP
        UPDATE orders SET paid = NOT paid, quantity = quantity + 1 WHERE id BETWEEN first_id AND first_id + 499;
        DELETE FROM orders WHERE id BETWEEN first_id AND first_id + 499;
        COMMIT;
    END LOOP;
END $$;

-- Publishes `orders_0` and so on in place of `orders`.
CREATE PROCEDURE multiply(tables integer) LANGUAGE plpgsql AS $$
BEGIN
    ALTER PUBLICATION orders DROP TABLE orders;
    FOR n IN 0..tables - 1 LOOP
        EXECUTE format('CREATE TABLE orders_%1$s (LIKE orders INCLUDING ALL); ALTER PUBLICATION orders ADD TABLE orders_%1$s', n);
        COMMIT;
    END LOOP;
END $$;

-- Copies the rows of `orders` to the published tables in turn, so that the last row goes to the last table.
CREATE PROCEDURE deal_out(per_transaction integer) LANGUAGE plpgsql AS $$
DECLARE
    tables integer := (SELECT count(*) FROM pg_publication_rel);
    turns integer := (SELECT ceil(max(id)::float8 / per_transaction) FROM orders);
BEGIN
    FOR turn IN 0..turns - 1 LOOP
        EXECUTE format('INSERT INTO orders_%s SELECT * FROM orders WHERE id BETWEEN $1 + 1 AND $1 + $2',
                       tables - 1 - (turns - 1 - turn) % tables)
        USING turn * per_transaction, per_transaction;
        COMMIT;
    END LOOP;
END $$;
