CREATE TABLE hermes_messages (
  digest CHAR(64) NOT NULL,
  job_id BIGINT NOT NULL,
  message_id VARCHAR(255) NOT NULL,
  type VARCHAR(255) NOT NULL,
  limited BOOLEAN NOT NULL,
  created_at DATETIME NOT NULL,
  PRIMARY KEY (digest)
);
INSERT INTO "hermes_messages" VALUES('f12fde684b2ed4c627b777a0d2346ef769ccdd9f3e4ad3dab5cf663ba9598d0f',1,'canceled','job',0,'2026-12-26 01:47:24.000000');
INSERT INTO "hermes_messages" VALUES('7b508dace774f8adc1b121c1812b740904be6dfd37e3b5e3579bc81fbf6f5553',2,'limited','job',1,'2026-12-26 01:47:24.000000');
CREATE TABLE jobs (
  id INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT,
  queue VARCHAR(255) NOT NULL,
  payload TEXT NOT NULL,
  retries INTEGER DEFAULT 0 NOT NULL,
  max_retries INTEGER DEFAULT 10 NOT NULL,
  requeue_error BOOLEAN DEFAULT 1,
  last_error TEXT,
  status_desc TEXT,
  id_owner BIGINT,
  id_object BIGINT,
  auto_delete_end BOOLEAN DEFAULT 0,
  status VARCHAR(10) DEFAULT 'waiting',
  start_at DATETIME,
  end_at DATETIME,
  CHECK (status IN ('waiting', 'processing', 'canceled', 'error', 'success'))
);
INSERT INTO "jobs" VALUES(1,'hermes','null',0,0,1,NULL,NULL,NULL,NULL,0,'canceled',NULL,NULL);
INSERT INTO "jobs" VALUES(2,'hermes','{"n":1}',0,3,1,NULL,NULL,7,NULL,0,'waiting',NULL,NULL);
CREATE TABLE rabbit_monitor (
  id INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT,
  name VARCHAR(255) NOT NULL,
  status INTEGER DEFAULT 0 NOT NULL,
  "jobID" VARCHAR(255),
  "groupName" VARCHAR(255) NOT NULL,
  "modifiedAt" DATETIME
);
INSERT INTO "rabbit_monitor" VALUES(1,'paused@host',0,NULL,'shop','2026-12-26 01:47:24.000000');
CREATE INDEX idx_hermes_job_id ON hermes_messages (job_id);
CREATE INDEX idx_id_object ON jobs (id_object);
CREATE INDEX idx_queue ON jobs (queue);
CREATE INDEX idx_id_owner ON jobs (id_owner)
