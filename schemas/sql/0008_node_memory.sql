ALTER TABLE nodes
    ADD COLUMN total_memory_mb bigint,
    ADD COLUMN available_memory_mb bigint;
