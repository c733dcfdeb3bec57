<?php

// Debian's Laravel, with a job that only marks the trial's tally: see tally.py.

namespace App\Jobs;

use Illuminate\Contracts\Queue\ShouldQueue;

$artisan = require __DIR__.'/../../examples/laravel/bootstrap.php';

class Mark implements ShouldQueue
{
    public $number;
    public $tally;

    public function handle()
    {
        static $tally, $size;
        $tally ??= fopen(getenv('TALLY'), 'r+b');
        $size ??= fstat($tally)['size'] / 9;
        stream_set_read_buffer($tally, 0);
        fseek($tally, 8 * $this->number);
        fwrite($tally, pack('d', hrtime(true) / 1e9));
        fseek($tally, 8 * $size + $this->number);
        $count = ord(fread($tally, 1));
        fseek($tally, -1, SEEK_CUR);
        fwrite($tally, chr($count + 1));
    }
}

if ($argv[1] === 'migrate') {
    require __DIR__.'/../../examples/laravel/tables.php';
    \migrate();
} else {
    exit($artisan->run());
}
