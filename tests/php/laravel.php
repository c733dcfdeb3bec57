<?php

// The example's application, with jobs for the tests. `php laravel.php eval CODE` runs CODE inside it,
// and anything else goes to artisan. Jobs print what they saw as a line "RAN <json>".

namespace App\Jobs;

use Illuminate\Bus\Batchable;
use Illuminate\Bus\Queueable;
use Illuminate\Contracts\Debug\ExceptionHandler;
use Illuminate\Contracts\Queue\ShouldBeEncrypted;
use Illuminate\Contracts\Queue\ShouldBeUnique;
use Illuminate\Contracts\Queue\ShouldQueue;
use Illuminate\Encryption\Encrypter;
use Illuminate\Foundation\Bus\Dispatchable;
use Illuminate\Foundation\Exceptions\Handler;
use Illuminate\Queue\InteractsWithQueue;
use Illuminate\Queue\SerializesModels;

$artisan = require __DIR__.'/../../examples/laravel/bootstrap.php';
require __DIR__.'/../../examples/laravel/tables.php';

function ran(...$seen)
{
    echo 'RAN ', json_encode($seen, JSON_PRESERVE_ZERO_FRACTION), "\n";
}

// Laravel reads a closure's source from its file, so this one cannot be in evaluated code.
function a_closure()
{
    return function () {
        \App\Jobs\ran('closure');
    };
}

enum Kind: string
{
    case Daily = 'd';
}

class Money
{
    public function __construct(public int $cents, private string $currency)
    {
    }
}

class Work implements ShouldQueue
{
    use Batchable, Dispatchable, InteractsWithQueue, Queueable, SerializesModels;

    public $tries, $backoff, $timeout, $retryUntil;

    public function __construct(public $open = null, protected $guarded = null, private $hidden = null)
    {
    }

    public function with(array $properties)
    {
        foreach ($properties as $name => $value) {
            $this->$name = $value;
        }

        return $this;
    }

    public function handle()
    {
        ran($this->open, $this->guarded, $this->hidden, $this->attempts());
        if ($this->open === 'throw') {
            throw new \RuntimeException('Thrown on purpose');
        }
    }
}

class Typed implements ShouldQueue
{
    public function __construct(public Money $price, public Kind $kind, public \DateTimeInterface $at)
    {
    }

    public function handle()
    {
        ran($this->price == new Money(1250, 'EUR'), $this->kind->value, $this->at->format('U.u'));
    }
}

class Secret extends Work implements ShouldBeEncrypted
{
}

class Single extends Work implements ShouldBeUnique
{
    public $uniqueFor = 3600;
}

// Nothing in its payload shows that it is unique.
class Nightly implements ShouldBeUnique, ShouldQueue
{
    use Dispatchable, Queueable;

    public function handle()
    {
        ran('nightly');
    }
}

class PerCustomer extends Nightly
{
    public function uniqueId()
    {
        return 7;
    }
}

class Listener implements ShouldQueue
{
    public function handle($event)
    {
    }
}

class Plain
{
    public function run($job, $data)
    {
        ran($data, $job->attempts());
        $job->delete();
    }
}

class Reporter extends Handler
{
    public function report(\Throwable $error)
    {
        echo 'ERROR ', $error->getMessage(), "\n";
    }
}

app()->singleton(ExceptionHandler::class, Reporter::class);
app()->instance('encrypter', new Encrypter(str_repeat('k', 16)));
$connection = 'queue.connections.'.config('queue.default');
config([$connection => json_decode(getenv('QUEUE_CONFIG') ?: '{}', true) + config($connection)]);

if ($argv[1] === 'eval') {
    eval('namespace App\Jobs; use Illuminate\Support\Facades\{Bus, Event, Queue}; '.$argv[2]);
} else {
    exit($artisan->run());
}
