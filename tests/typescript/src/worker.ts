// node worker.js ADDRESS QUEUE GATEWAY NAME. Prints each state that the worker is seen to enter.
import { NativeConnection, Worker } from '@temporalio/worker';
import { createActivities } from './activities';

async function main([address, taskQueue, gateway, identity]: string[]) {
  const connection = await NativeConnection.connect({ address });
  const worker = await Worker.create({
    connection,
    taskQueue,
    identity,
    workflowBundle: { codePath: `${__dirname}/workflows.bundle.js` },
    activities: createActivities(gateway, identity),
    maxConcurrentActivityTaskExecutions: 4,
  });
  let state = worker.getState();
  setInterval(() => {
    if (worker.getState() !== state) console.log((state = worker.getState()));
  }, 20).unref();

  await worker.run(); // The SDK's runtime turns SIGTERM into `worker.shutdown()`.
  await connection.close();
}

main(process.argv.slice(2));
