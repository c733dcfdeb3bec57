-- Store a job as failed. ARGV: token, the job, its Failure.
keep_failed(ARGV[1], ARGV[2], ARGV[3])
