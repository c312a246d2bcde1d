-- With these, a page of a listing or of an export reads only its own rows.

CREATE INDEX jobs_by_creation ON jobs (project, created_ms);
CREATE INDEX episodes_by_creation ON episodes (created_ms);
-- The condition always holds. It keeps look-ups by name, which don't state it, from this index.
CREATE INDEX episodes_in_order ON episodes (job_id, created_offset) WHERE created_offset IS NOT NULL;

DROP INDEX sandboxes_by_job, sandboxes_live, steps_by_job;
CREATE INDEX sandboxes_by_job ON sandboxes (job_id, created_offset);
CREATE INDEX sandboxes_live ON sandboxes (project, created_ms) WHERE ended_ms IS NULL;
CREATE INDEX steps_by_job ON steps (job_id, sandbox_id);
