// node client.js ADDRESS start QUEUE ID... | ADDRESS result ID... Prints its answer as JSON.
import { Client, Connection } from '@temporalio/client';
import type { approveArticle } from './workflows';

async function start(client: Client, [taskQueue, ...ids]: string[]) {
  const runs = ids.map((workflowId) =>
    client.workflow.start<typeof approveArticle>('approveArticle', {
      taskQueue,
      workflowId,
      args: [workflowId],
    }),
  );
  return (await Promise.all(runs)).map((run) => run.firstExecutionRunId);
}

function result(client: Client, ids: string[]) {
  return Promise.all(ids.map((id) => client.workflow.getHandle(id).result()));
}

async function main([address, command, ...rest]: string[]) {
  const connection = await Connection.connect({ address });
  const run = command === 'start' ? start : result;
  console.log(JSON.stringify(await run(new Client({ connection }), rest)));
  await connection.close();
}

main(process.argv.slice(2));
