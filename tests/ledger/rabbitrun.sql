-- The columns of a RabbitRun database, in the character set of an old MySQL server.
CREATE TABLE jobs (
  id BIGINT NOT NULL AUTO_INCREMENT, queue VARCHAR(255) NOT NULL, payload TEXT NOT NULL,
  retries INT NOT NULL DEFAULT 0, max_retries INT NOT NULL DEFAULT 10, requeue_error TINYINT(1) DEFAULT 1,
  last_error TEXT, status_desc TEXT, id_owner BIGINT, id_object BIGINT, auto_delete_end TINYINT(1) DEFAULT 0,
  status ENUM('waiting', 'processing', 'canceled', 'error', 'success') DEFAULT 'waiting',
  start_at DATETIME, end_at DATETIME,
  PRIMARY KEY (id), KEY (queue), KEY (id_owner), KEY (id_object)
) CHARACTER SET latin1;
CREATE TABLE rabbit_monitor (
  id BIGINT NOT NULL AUTO_INCREMENT, name VARCHAR(255) NOT NULL, status INT NOT NULL DEFAULT 0,
  jobID VARCHAR(255), groupName VARCHAR(255) NOT NULL, modifiedAt DATETIME,
  PRIMARY KEY (id)
) CHARACTER SET latin1
