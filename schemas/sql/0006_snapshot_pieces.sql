ALTER TABLE snapshots
    ADD COLUMN piece bigint NOT NULL DEFAULT 0,
    DROP CONSTRAINT snapshots_pkey,
    ADD PRIMARY KEY (partition, piece);
