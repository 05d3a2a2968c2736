-- This makes up 50,000 orders of one year.
CREATE TABLE orders (id integer PRIMARY KEY, day date NOT NULL, region text NOT NULL, cents integer NOT NULL);

INSERT INTO orders
SELECT id, date '2025-01-01' + id % 365, (ARRAY['north', 'south', 'east', 'west'])[1 + id % 4],
       500 + id * 7919 % 9000 + id % 365 * (1 + id % 4) * 5
FROM generate_series(1, 50000) AS id;
