<?php

// As etc/example-worker.c: worker.php USER REQUESTS.

$gate = new Slotgate\Gate();
for ($left = (int) $argv[2]; $left > 0; $left--) {
    try {
        $lease = $gate->acquire(user: $argv[1], model: 'house-7b', input_tokens: 900, output_tokens: 500);
        $lease->settle(['prompt_tokens' => 900, 'completion_tokens' => 100]);
        echo "admitted\n";
    } catch (Slotgate\Refused $refused) {
        echo "refused: {$refused->decision->reason}\n";
    }
}
