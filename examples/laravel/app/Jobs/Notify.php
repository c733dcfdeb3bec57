<?php

namespace App\Jobs;

use Illuminate\Bus\Queueable;
use Illuminate\Contracts\Queue\ShouldQueue;
use Illuminate\Foundation\Bus\Dispatchable;
use Illuminate\Queue\SerializesModels;

class Notify implements ShouldQueue
{
    use Dispatchable, Queueable, SerializesModels;

    public function __construct(protected string $text)
    {
    }

    public function handle()
    {
        echo "PHP says: $this->text\n";
    }
}
