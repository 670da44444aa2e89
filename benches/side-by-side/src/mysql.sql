CREATE TABLE orders (
    id bigint PRIMARY KEY,
    quantity int NOT NULL,
    customer varchar(40) NOT NULL,
    total decimal(12,2) NOT NULL,
    created_at timestamp(6) NOT NULL,
    reference char(36) NOT NULL,
    paid boolean NOT NULL,
    note text NOT NULL
);

-- In transactions of 1,000. Each note is a random stretch of prose, so that it compresses as prose does.
CREATE PROCEDURE write_orders(last_id bigint)
BEGIN
    DECLARE written bigint DEFAULT 0;
    DECLARE words text DEFAULT 'please leave the parcel at back door with a neighbour if nobody is home ring twice call before delivery gift wrap and add card for birthday invoice to office address changed fragile glass keep upright second floor gate code replace damaged item refund shipping express weekend morning after five thanks';
    DECLARE prose longblob;
    SET group_concat_max_len = 1 << 21;
    CREATE TEMPORARY TABLE thousand (n int PRIMARY KEY)
        WITH RECURSIVE counted (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM counted WHERE n < 1000) SELECT n FROM counted;
    WITH RECURSIVE counted (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM counted WHERE n < 200)
    SELECT GROUP_CONCAT(SUBSTRING_INDEX(SUBSTRING_INDEX(words, ' ', 1 + FLOOR(RAND() * 49)), ' ', -1) SEPARATOR ' ')
    INTO prose FROM thousand, counted;
    WHILE written < last_id DO
        INSERT INTO orders
        SELECT written + n, 1 + RAND() * 20, CONCAT('customer-', FLOOR(RAND() * 1e6)), ROUND(RAND() * 1000, 2), SYSDATE(6),
               BIN_TO_UUID(RANDOM_BYTES(16)), RAND() < 0.8, SUBSTRING(prose, 1 + RAND() * (LENGTH(prose) - 97), 96)
        FROM thousand WHERE written + n <= last_id;
        SET written = written + 1000;
    END WHILE;
END
